#include "wire/degraded.h"

#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <string.h>

#define LASTING_MS (5 * MINUTE / MILLISECOND)

/* Healthy hardware has a few errors, so a rise counts from this many in an hour. */
enum {
    CORRECTED_ERRORS_PER_HOUR = 1000,
    PCIE_REPLAYS_PER_HOUR = 500,
    LINK_ERRORS_PER_HOUR = 120,
    LINK_DOWNS_PER_HOUR = 3,
    MANY_CORRECTED_ERRORS = 100000, /* This many count even if nobody saw them rise. */
};

static void add(struct arena *arena, struct degradations *list, const char *code, const char *text,
                const char *steady_text)
{
    ARENA_APPEND(arena, list->items, list->count,
                 (struct degradation){code, text, text_or(steady_text, text)});
}

#define ADD(arena, list, code, ...) add(arena, list, code, arena_printf(arena, __VA_ARGS__), NULL)

/* Turns the last digits into zeros, until what is left is under `limit`. */
static uint64_t round_down(uint64_t count, uint64_t limit)
{
    uint64_t unit = 1;
    while (count / unit >= limit)
        unit *= 10;
    return count / unit * unit;
}

static void judge_spell(struct arena *arena, struct degradations *list, const char *code,
                        const char *what, uint64_t length_ms)
{
    if (length_ms >= LASTING_MS)
        add(arena, list, code,
            arena_concat(arena, what, " for ", format_duration_ms(arena, length_ms)),
            arena_concat(arena, what, " for at least ", format_duration_ms(arena, LASTING_MS)));
}

static void judge_pcie(struct arena *arena, const Pb__PcieShortfall *pcie,
                       struct degradations *list)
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
    judge_spell(arena, list, "gpu-hot", "too hot", symptoms->hot_ms);
    judge_spell(arena, list, "gpu-slowed", "slowed by heat or its power supply",
                symptoms->throttled_ms);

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
            add(arena, list, "errors-rising",
                arena_printf(arena, "%" PRIu64 " %s within an hour", rises[i].count, rises[i].noun),
                arena_printf(arena, "at least %" PRIu64 " %s within an hour",
                             round_down(rises[i].count, 10), rises[i].noun));
}

static bool has_many_errors(const Pb__GpuLoad *load)
{
    return load->health && load->health->corrected_errors >= MANY_CORRECTED_ERRORS;
}

bool degraded_may_show_in(const Pb__GpuLoad *load)
{
    return load->symptoms || has_many_errors(load);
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
    bool rising =
        load->symptoms && load->symptoms->recent_corrected_errors >= CORRECTED_ERRORS_PER_HOUR;
    if (has_many_errors(load) && !rising)
        ADD(arena, &list, "many-errors",
            "at least %" PRIu64 " corrected errors since the driver was loaded",
            round_down(load->health->corrected_errors, 100));
    return list;
}

bool degraded_port_is_active(const Pb__Port *port)
{
    return port->state && port->state[0] == 'a' && text_after(port->state, "active");
}

/* An HDR or NDR cable has four lanes, or two if it is split. Older and newer ports may have one. */
static bool has_one_lane(const Pb__Port *port)
{
    const char *width = port->rate ? strchr(port->rate, '(') : NULL;
    return width && width[1] == '1' &&
           (text_equal(width, "(1X HDR)") || text_equal(width, "(1X NDR)")) &&
           text_equal(port->link_layer, "InfiniBand") && degraded_port_is_active(port);
}

bool degraded_port_is_slow(const Pb__Port *port)
{
    return port->has_best_rate_gbps || has_one_lane(port);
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
        else if (has_one_lane(port))
            ADD(arena, &list, "nic-slow", "port %u runs on a single lane, at %g Gb/s", port->number,
                port->rate_gbps);
    }
    judge_symptoms(arena, nic->symptoms, &list);
    return list;
}

struct strings degraded_finding_codes(void)
{
    static const char *codes[] = {
        "driver-hung",
        "errors-rising",
        "gpu-contained-error",
        "gpu-faulty",
        "gpu-hot",
        "gpu-lost",
        "gpu-missing",
        "gpu-repair-pending",
        "gpu-slowed",
        "gpu-throttled",
        "gpu-unreadable",
        "gpu-unusable",
        "gpu-xid",
        "many-errors",
        "nic-down",
        "nic-slow",
        "nvlink-down",
        "nvml-mismatch",
        "odd-one-out",
        "pcie-degraded",
    };
    return (struct strings){codes, ARRAY_LEN(codes)};
}
