#include "backends/amd/telemetry.h"

#include "backends/amd/gpu_metrics.h"
#include "backends/device_state.h"
#include "backends/hwmon.h"
#include "base/text.h"
#include "wire/card.h"
#include "wire/load.h"

/* The driver's throttle bits that mean the same on every model. */
#define POWER_BITS UINT64_C(0x00000000ffffffff)
#define HEAT_BITS UINT64_C(0x0000ffff00000000)
#define HOTSPOT_BIT (UINT64_C(1) << 36)

enum {
    COOL_HOTSPOT_CELSIUS = 85, /* Some Radeons set the hotspot's bit all the time. */
    THROTTLED_ONE_TICK_IN = 20,
};

struct card_telemetry {
    pci_address address;
    bool has_been_read;
    struct amd_metrics now, before;
    mono_ns read_at, elapsed;
    bool has_replays;
    uint64_t replays;
};

struct amd_telemetry {
    struct card_telemetry *cards;
    size_t count;
};

struct amd_telemetry *amd_telemetry_new(void)
{
    return xcalloc(1, sizeof(struct amd_telemetry));
}

void amd_telemetry_free(struct amd_telemetry *telemetry)
{
    free(telemetry->cards);
    free(telemetry);
}

static struct card_telemetry *find_card(struct amd_telemetry *all, pci_address address)
{
    for (size_t i = 0; i < all->count; i++)
        if (all->cards[i].address == address)
            return &all->cards[i];
    all->cards = xrealloc(all->cards, (all->count + 1) * sizeof(*all->cards));
    all->cards[all->count] = (struct card_telemetry){.address = address};
    return &all->cards[all->count++];
}

Pb__Card *amd_describe_card(struct dir dir, struct dir hwmon, const char *edge,
                            const char *junction, const char *memory)
{
    Pb__Card *card = PB_NEW(dir.arena, card);
    const char *main = edge ? edge : junction;
    card->has_slowdown_celsius = hwmon_limit(hwmon, main, "crit", &card->slowdown_celsius);
    card->has_shutdown_celsius = hwmon_limit(hwmon, main, "emergency", &card->shutdown_celsius);
    card->has_hotspot_slowdown_celsius =
        hwmon_limit(hwmon, junction, "crit", &card->hotspot_slowdown_celsius);
    card->has_memory_slowdown_celsius =
        hwmon_limit(hwmon, memory, "crit", &card->memory_slowdown_celsius);
    card->has_default_power_limit_watts =
        !device_is_suspended(dir) &&
        hwmon_read(hwmon, "power1_cap_default", 1e6, &card->default_power_limit_watts) &&
        card->default_power_limit_watts > 0;

    /* The driver counts memory errors only while ECC is on. */
    if (dir_has(dir, "ras/features"))
        PB_SET(card, ecc, dir_has(dir, "ras/umc_err_count") || dir_has(dir, "ras/aca_umc"));
    static const char *const firmwares[] = {"mec", "rlc", "sdma", "smc", "sos"};
    for (size_t i = 0; i < ARRAY_LEN(firmwares); i++)
        card_add_firmware(
            dir.arena, card, firmwares[i],
            dir_label(dir, arena_concat(dir.arena, "fw_version/", firmwares[i], "_fw_version")));
    return card;
}

/* Gives the rise of a counter between the last two readings. */
static bool find_rise(const struct card_telemetry *card, enum amd_metric metric, uint64_t *out)
{
    struct amd_value now = card->now.values[metric], before = card->before.values[metric];
    *out = now.sum - before.sum;
    return now.count && now.count == before.count && now.sum >= before.sum && card->elapsed > 0;
}

static bool was_throttled(const struct card_telemetry *card, enum amd_metric cause, uint64_t ticks)
{
    uint64_t throttled;
    return find_rise(card, cause, &throttled) && throttled > ticks / THROTTLED_ONE_TICK_IN;
}

static void add_throttles(struct arena *arena, const struct card_telemetry *card, Pb__GpuLoad *load)
{
    const struct amd_value *values = card->now.values;
    uint64_t ticks = 0, bits = values[AMD_THROTTLE_BITS].sum;
    if (!values[AMD_THROTTLE_BITS].count && !(find_rise(card, AMD_TICKS, &ticks) && ticks))
        return;
    if (values[AMD_HOTSPOT_CELSIUS].sum < COOL_HOTSPOT_CELSIUS)
        bits &= ~HOTSPOT_BIT;

    Pb__Health *health = load->health = load->health ? load->health : PB_NEW(arena, health);
    if (bits & POWER_BITS || was_throttled(card, AMD_POWER_TICKS, ticks))
        PB_ADD(arena, health, throttles, PB__THROTTLE__THROTTLE_POWER_CAP);
    if (bits & HEAT_BITS || was_throttled(card, AMD_CHIP_HEAT_TICKS, ticks) ||
        was_throttled(card, AMD_REGULATOR_HEAT_TICKS, ticks) ||
        was_throttled(card, AMD_MEMORY_HEAT_TICKS, ticks))
        PB_ADD(arena, health, throttles, PB__THROTTLE__THROTTLE_SOFTWARE_THERMAL);
    if (was_throttled(card, AMD_PROCHOT_TICKS, ticks))
        PB_ADD(arena, health, throttles, PB__THROTTLE__THROTTLE_HARDWARE_THERMAL);
    PB_SET(health, throttled, health->n_throttles > 0);
}

static bool find_traffic(const struct card_telemetry *card, enum amd_metric metric, uint64_t *out)
{
    uint64_t kib;
    if (!find_rise(card, metric, &kib))
        return false;
    double rate = (double)kib * KIB * SECOND / (double)card->elapsed;
    *out = rate < 1e15 ? (uint64_t)rate : 0;
    return rate < 1e15;
}

static void read_card(const struct sample *sample, const struct gpu *gpu, bool with_replays,
                      struct card_telemetry *card)
{
    struct dir dir = sample_dir(sample, gpu->path);
    struct bytes file = {0};
    file.data = (const uint8_t *)dir_read(dir, "gpu_metrics", &file.size);
    card->before = card->now;
    card->now = gpu_metrics_parse(file.data ? file : (struct bytes){0}, gpu->device->profile);
    card->elapsed = card->has_been_read ? sample->now - card->read_at : 0;
    card->read_at = sample->now;
    card->has_been_read = true;

    struct amd_value replays = card->now.values[AMD_PCIE_REPLAYS];
    if (replays.count || (with_replays && dir_u64(dir, "pcie_replay_count", &replays.sum))) {
        card->has_replays = replays.sum <= INT64_MAX;
        card->replays = replays.sum;
    }
}

void amd_telemetry_sample(struct amd_telemetry *telemetry, const struct sample *sample,
                          const struct gpu *gpu, Pb__GpuLoad *load)
{
    struct card_telemetry *card = find_card(telemetry, gpu->address);
    /* A rate takes two readings, and a partition's load is needed in every sample. */
    bool due = sample->links_due || !card->elapsed;
    if (due || gpu->device->instance)
        read_card(sample, gpu, due, card);

    add_throttles(sample->arena, card, load);
    load->has_link_sent_bytes_per_second =
        find_traffic(card, AMD_XGMI_WRITTEN_KIB, &load->link_sent_bytes_per_second);
    load->has_link_received_bytes_per_second =
        find_traffic(card, AMD_XGMI_READ_KIB, &load->link_received_bytes_per_second);
    if (card->has_replays) {
        load->readings = load->readings ? load->readings : PB_NEW(sample->arena, readings);
        PB_SET(load->readings, pcie_replays, card->replays);
    }

    Pb__Card *shown = gpu->device->card;
    struct amd_value links = card->now.values[AMD_XGMI_LINKS_UP];
    if (links.count && links.sum <= links.count)
        PB_SET(shown, links_up, (uint32_t)links.sum);
    if (gpu->device->instance && load->has_power_limit_watts)
        PB_SET(shown, power_limit_watts, load->power_limit_watts);
}

void amd_telemetry_partition(struct amd_telemetry *telemetry, const struct gpu *gpu,
                             Pb__GpuLoad *load)
{
    uint64_t number;
    if (!text_to_u64(text_after(gpu->device->instance, "xcp"), 10, &number) ||
        number >= MAX_AMD_PARTITIONS)
        return;
    struct amd_value busy = find_card(telemetry, gpu->address)->now.partition_busy[number];
    if (!busy.count || busy.sum > 100 * (uint64_t)busy.count)
        return;
    PB_SET(load, busy_percent, load_round_percent((double)busy.sum / busy.count));
    PB_SET(load, source, PB__SOURCE__SOURCE_SYSFS);
}
