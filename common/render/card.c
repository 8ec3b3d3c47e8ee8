#include "render/card.h"

#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>

static void add_link(struct facts *line, const char *name, uint32_t width, uint32_t generation)
{
    facts_add(line, width || generation, "%s%s%s", name,
              width ? arena_printf(line->arena, " x%u", width) : "",
              generation ? arena_printf(line->arena, " Gen%u", generation) : "");
}

void render_pcie_limits(struct facts *line, const Pb__PcieLimits *limits)
{
    if (!limits)
        return;
    add_link(line, "can do", limits->width, limits->generation);
    add_link(line, "slot", limits->slot_width, limits->slot_generation);
}

static void add_count(struct facts *line, bool known, uint64_t count, const char *noun)
{
    facts_add(line, known, "%s", format_count(line->arena, count, noun));
}

void render_symptoms(struct facts *line, const Pb__Symptoms *symptoms)
{
    if (!symptoms)
        return;
    facts_next_line(line, "lately");
    facts_add(line, symptoms->has_hot_ms, "hot for %s",
              format_duration_ms(line->arena, symptoms->hot_ms));
    facts_add(line, symptoms->has_throttled_ms, "slowed for %s",
              format_duration_ms(line->arena, symptoms->throttled_ms));
#define ADD_RISE(field, noun) add_count(line, symptoms->has_##field, symptoms->field, noun)
    ADD_RISE(recent_corrected_errors, "new corrected error");
    ADD_RISE(recent_pcie_replays, "new PCIe replay");
    ADD_RISE(recent_link_errors, "new link error");
    ADD_RISE(recent_link_downs, "lost link");
}

void render_degradations(struct facts *line, struct degradations list)
{
    facts_next_line(line, "degraded");
    for (size_t i = 0; i < list.count; i++)
        facts_add_text(line, "", list.items[i].text);
}

static void print_links(struct facts *line, const Pb__Device *device, const Pb__Card *card,
                        const Pb__GpuLoad *load, const Pb__Readings *readings)
{
    facts_next_line(line, "pcie");
    add_link(line, "at", readings->pcie_width, readings->pcie_generation);
    render_pcie_limits(line, card->pcie);
    add_count(line, readings->has_pcie_replays, readings->pcie_replays, "replay");

    facts_next_line(line, device->vendor == PB__VENDOR__VENDOR_AMD ? "xgmi" : "nvlink");
    for (size_t i = 0; i < device->n_links; i++)
        facts_add(line, true, "%u to %s", device->links[i]->count,
                  device->links[i]->switched ? "switches"
                                             : text_or(device->links[i]->peer, "an unknown peer"));
    facts_add(line, card->has_links_expected, "%u of %u up", card->links_up, card->links_expected);
    add_count(line, readings->has_link_errors, readings->link_errors, "error");
    facts_add(line, load->has_link_received_bytes_per_second, "%.1f GB/s in",
              (double)load->link_received_bytes_per_second / 1e9);
    facts_add(line, load->has_link_sent_bytes_per_second, "%.1f GB/s out",
              (double)load->link_sent_bytes_per_second / 1e9);
    facts_add_text(line, "fabric", card->fabric_cluster);
    facts_add(line, card->has_fabric_clique, "clique %u", card->fabric_clique);
}

static void print_limits(struct facts *line, const Pb__Card *card)
{
    facts_next_line(line, "limits");
    facts_add(line, card->has_power_limit_watts, "%.0f W", card->power_limit_watts);
    facts_add(line, card->has_default_power_limit_watts, "by default %.0f W",
              card->default_power_limit_watts);
    facts_add(line, card->has_max_operating_celsius, "rated for %u C", card->max_operating_celsius);
    facts_add(line, card->has_slowdown_celsius, "slows at %u C", card->slowdown_celsius);
    facts_add(line, card->has_shutdown_celsius, "stops at %u C", card->shutdown_celsius);
    facts_add(line, card->has_hotspot_slowdown_celsius, "hotspot %u C",
              card->hotspot_slowdown_celsius);
    facts_add(line, card->has_memory_slowdown_celsius, "memory %u C",
              card->memory_slowdown_celsius);
}

static void print_ecc(struct facts *line, const Pb__Card *card, const Pb__Readings *readings)
{
    facts_next_line(line, "ecc");
    facts_add(line, card->has_ecc, "%s", card->ecc ? "on" : "off");
    facts_add(line, card->has_ecc_after_reset, "%s after a reset",
              card->ecc_after_reset ? "on" : "off");
    facts_add(line, readings->has_lifetime_corrected_errors, "%" PRIu64 " corrected in its life",
              readings->lifetime_corrected_errors);
    facts_add(line, readings->has_lifetime_uncorrected_errors, "%" PRIu64 " uncorrected",
              readings->lifetime_uncorrected_errors);
    facts_add(line, readings->sram_uncorrected_errors > 0, "%" PRIu64 " uncorrected in SRAM",
              readings->sram_uncorrected_errors);
    add_count(line, readings->has_retired_pages, readings->retired_pages, "retired page");
    add_count(line, readings->banks_without_spare_rows > 0, readings->banks_without_spare_rows,
              "exhausted bank");
}

void render_card(struct facts *line, const Pb__Device *device, const Pb__GpuLoad *load)
{
    const Pb__Card *card = device->card ? device->card : PB_NEW(line->arena, card);
    const Pb__Readings *readings = load->readings ? load->readings : PB_NEW(line->arena, readings);
    facts_next_line(line, "firmware");
    for (size_t i = 0; i < card->n_firmwares; i++)
        facts_add_text(line, text_or(card->firmwares[i]->name, ""), card->firmwares[i]->version);
    print_links(line, device, card, load, readings);
    print_limits(line, card);
    print_ecc(line, card, readings);
    render_symptoms(line, load->symptoms);
    render_degradations(line, degraded_gpu(line->arena, device, load));
}
