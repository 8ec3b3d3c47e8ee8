#include "wire/degraded.h"

#include "base/units.h"

#include <inttypes.h>

#define LASTING_MS (5 * MINUTE / MILLISECOND)

/* Healthy hardware has a few errors, so a rise counts from this many in an hour. */
enum {
    CORRECTED_ERRORS_PER_HOUR = 1000,
    PCIE_REPLAYS_PER_HOUR = 500,
    LINK_ERRORS_PER_HOUR = 120,
    LINK_DOWNS_PER_HOUR = 3,
};

#define ADD(arena, list, code, ...)                                                                \
    ARENA_APPEND(arena, (list)->items, (list)->count,                                              \
                 (struct degradation){code, arena_printf(arena, __VA_ARGS__)})

static void judge_pcie(struct arena *arena, const Pb__PcieShortfall *pcie, struct degradations *list)
{
    const char *link =
        pcie->bridge ? arena_printf(arena, "the PCIe uplink of switch %s", pcie->bridge) : "PCIe";
    if (pcie->width < pcie->expected_width)
        ADD(arena, list, "pcie-degraded", "%s runs on %u of %u lanes", link, pcie->width,
            pcie->expected_width);
    if (pcie->generation < pcie->expected_generation)
        ADD(arena, list, "pcie-degraded", "%s runs at generation %u instead of %u", link,
            pcie->generation, pcie->expected_generation);
}

static void judge_symptoms(struct arena *arena, const Pb__Symptoms *symptoms,
                           struct degradations *list)
{
    if (!symptoms)
        return;
    if (symptoms->pcie)
        judge_pcie(arena, symptoms->pcie, list);
    if (symptoms->hot_ms >= LASTING_MS)
        ADD(arena, list, "gpu-hot", "too hot for %s", format_duration_ms(arena, symptoms->hot_ms));
    if (symptoms->throttled_ms >= LASTING_MS)
        ADD(arena, list, "gpu-slowed", "slowed by heat or its power supply for %s",
            format_duration_ms(arena, symptoms->throttled_ms));

    const struct {
        uint64_t count, limit;
        const char *noun;
    } rises[] = {
        {symptoms->recent_corrected_errors, CORRECTED_ERRORS_PER_HOUR, "corrected errors"},
        {symptoms->recent_pcie_replays, PCIE_REPLAYS_PER_HOUR, "PCIe replays"},
        {symptoms->recent_link_errors, LINK_ERRORS_PER_HOUR, "link errors"},
        {symptoms->recent_link_downs, LINK_DOWNS_PER_HOUR, "losses of its link"},
    };
    for (size_t i = 0; i < ARRAY_LEN(rises); i++)
        if (rises[i].count >= rises[i].limit)
            ADD(arena, list, "errors-rising", "%" PRIu64 " %s within an hour", rises[i].count,
                rises[i].noun);
}

struct degradations degraded_gpu(struct arena *arena, const Pb__Device *device,
                                 const Pb__GpuLoad *load)
{
    struct degradations list = {0};
    const Pb__Card *card = device->card;
    if (card && card->links_up < card->links_expected)
        ADD(arena, &list, "nvlink-down", "%u of %u %s are down",
            card->links_expected - card->links_up, card->links_expected,
            device->vendor == PB__VENDOR__VENDOR_AMD ? "XGMI links" : "NVLinks");
    judge_symptoms(arena, load->symptoms, &list);
    return list;
}

struct degradations degraded_nic(struct arena *arena, const Pb__Nic *nic)
{
    struct degradations list = {0};
    for (size_t i = 0; i < nic->n_ports; i++) {
        const Pb__Port *port = nic->ports[i];
        if (port->has_down_ms)
            ADD(arena, &list, "nic-down", "port %u is down", port->number);
        if (port->has_best_rate_gbps)
            ADD(arena, &list, "nic-slow", "port %u runs at %g of %g Gb/s", port->number,
                port->rate_gbps, port->best_rate_gbps);
    }
    judge_symptoms(arena, nic->symptoms, &list);
    return list;
}
