#include "render/nic.h"

#include "base/text.h"
#include "base/units.h"
#include "render/facts.h"

#include <inttypes.h>

static void print_params(struct line *line, const Pb__DeviceParams *params)
{
    next_line(line, "params");
    fact(line, params->has_matched && !params->matched, "no section matches its ids");
    fact(line, params->has_mtu, "mtu %u", params->mtu);
    fact(line, params->has_use_eager_rdma, "use_eager_rdma %d", params->use_eager_rdma);
    fact(line, params->has_max_inline_data, "max_inline_data %d", params->max_inline_data);
    text_fact(line, "receive_queues", params->receive_queues);
    fact(line, params->has_rdmacm_reject_causes_connect_error,
         "rdmacm_reject_causes_connect_error %d", params->rdmacm_reject_causes_connect_error);
    for (size_t i = 0; i < params->n_sections; i++) {
        const Pb__ParamsSection *section = params->sections[i];
        fact(line, true, "from [%s] at %s:%u", text_or(section->name, ""),
             text_or(section->file, ""), section->line);
    }
}

static void print_port(struct line *line, const Pb__Port *port)
{
    next_line(line, arena_printf(line->arena, "port %u", port->number));
    text_fact(line, "", port->state);
    text_fact(line, "", port->link_layer);
    text_fact(line, "", port->rate);
    fact(line, port->has_received_bytes, "%s received",
         format_size(line->arena, port->received_bytes));
    fact(line, port->has_sent_bytes, "%s sent", format_size(line->arena, port->sent_bytes));
    fact(line, port->saturated, "counters full");
    fact(line, port->has_received_bytes_per_second, "%.1f Gb/s in",
         port->received_bytes_per_second * 8e-9);
    fact(line, port->has_sent_bytes_per_second, "%.1f Gb/s out",
         port->sent_bytes_per_second * 8e-9);
    fact(line, port->symbol_errors > 0, "%" PRIu64 " symbol errors", port->symbol_errors);
    fact(line, port->receive_errors > 0, "%" PRIu64 " receive errors", port->receive_errors);
    fact(line, port->link_downs > 0, "down %" PRIu64 " times", port->link_downs);
    fact(line, port->link_recoveries > 0, "recovered %" PRIu64 " times", port->link_recoveries);
}

void render_nic(FILE *out, const Pb__Nic *nic)
{
    AUTO(arena) arena = arena_new();
    fprintf(out, "\n%s  %s\n", text_or(nic->name, "-"), text_or(nic->model, "RDMA adapter"));
    struct line line = {.out = out, .arena = arena, .label = "device"};
    text_fact(&line, "", nic->pci);
    text_fact(&line, "", nic->pci_id);
    text_fact(&line, "driver", nic->driver);
    text_fact(&line, "firmware", nic->firmware);
    text_fact(&line, "GUID", nic->guid);

    next_line(&line, "near");
    fact(&line, nic->has_numa_node, "NUMA node %u", nic->numa_node);
    text_fact(&line, "CPUs", nic->cpus);
    for (size_t i = 0; i < nic->n_distances; i++)
        if (nic->distances[i]->distance <= PB__DISTANCE__DISTANCE_PXB)
            text_fact(&line, "GPU", nic->distances[i]->pci);

    if (nic->params)
        print_params(&line, nic->params);
    for (size_t i = 0; i < nic->n_ports; i++)
        print_port(&line, nic->ports[i]);
    next_line(&line, NULL);
}
