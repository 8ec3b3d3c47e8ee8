#include "render/nic.h"

#include "base/text.h"
#include "base/units.h"
#include "render/card.h"

#include <inttypes.h>

static void print_params(struct facts *line, const Pb__DeviceParams *params)
{
    facts_next_line(line, "params");
    facts_add(line, params->has_matched && !params->matched, "no section matches its ids");
    facts_add(line, params->has_mtu, "mtu %u", params->mtu);
    facts_add(line, params->has_use_eager_rdma, "use_eager_rdma %d", params->use_eager_rdma);
    facts_add(line, params->has_max_inline_data, "max_inline_data %d", params->max_inline_data);
    facts_add_text(line, "receive_queues", params->receive_queues);
    facts_add(line, params->has_rdmacm_reject_causes_connect_error,
              "rdmacm_reject_causes_connect_error %d", params->rdmacm_reject_causes_connect_error);
    for (size_t i = 0; i < params->n_sections; i++) {
        const Pb__ParamsSection *section = params->sections[i];
        facts_add(line, true, "from [%s] at %s:%u", text_or(section->name, ""),
                  text_or(section->file, ""), section->line);
    }
}

static void print_port(struct facts *line, const Pb__Port *port)
{
    facts_next_line(line, arena_printf(line->arena, "port %u", port->number));
    facts_add_text(line, "", port->state);
    facts_add(line, port->has_down_ms, "for %s", format_duration_ms(line->arena, port->down_ms));
    facts_add_text(line, "", port->link_layer);
    facts_add_text(line, "", port->rate);
    facts_add(line, port->has_received_bytes, "%s received",
              format_size(line->arena, port->received_bytes));
    facts_add(line, port->has_sent_bytes, "%s sent", format_size(line->arena, port->sent_bytes));
    facts_add(line, port->saturated, "counters full");
    facts_add(line, port->has_received_bytes_per_second, "%.1f Gb/s in",
              port->received_bytes_per_second * 8e-9);
    facts_add(line, port->has_sent_bytes_per_second, "%.1f Gb/s out",
              port->sent_bytes_per_second * 8e-9);
    facts_add(line, port->symbol_errors > 0, "%" PRIu64 " symbol errors", port->symbol_errors);
    facts_add(line, port->receive_errors > 0, "%" PRIu64 " receive errors", port->receive_errors);
    facts_add(line, port->link_downs > 0, "down %" PRIu64 " times", port->link_downs);
    facts_add(line, port->link_recoveries > 0, "recovered %" PRIu64 " times",
              port->link_recoveries);
}

void render_nic(FILE *out, const Pb__Nic *nic)
{
    AUTO(arena) arena = arena_new();
    fprintf(out, "\n%s  %s\n", text_or(nic->name, "-"), text_or(nic->model, "RDMA adapter"));
    struct facts line = {.out = out, .arena = arena, .label = "device"};
    facts_add_text(&line, "", nic->pci);
    facts_add_text(&line, "", nic->pci_id);
    facts_add_text(&line, "driver", nic->driver);
    facts_add_text(&line, "firmware", nic->firmware);
    facts_add_text(&line, "GUID", nic->guid);

    facts_next_line(&line, "near");
    facts_add(&line, nic->has_numa_node, "NUMA node %u", nic->numa_node);
    facts_add_text(&line, "CPUs", nic->cpus);
    for (size_t i = 0; i < nic->n_distances; i++)
        if (nic->distances[i]->distance <= PB__DISTANCE__DISTANCE_PXB)
            facts_add_text(&line, "GPU", nic->distances[i]->pci);

    facts_next_line(&line, "pcie");
    render_pcie_limits(&line, nic->pcie);
    if (nic->params)
        print_params(&line, nic->params);
    for (size_t i = 0; i < nic->n_ports; i++)
        print_port(&line, nic->ports[i]);
    render_symptoms(&line, nic->symptoms);
    render_degradations(&line, degraded_nic(arena, nic));
    facts_next_line(&line, NULL);
}
