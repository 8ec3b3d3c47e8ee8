/* Intel GPUs on i915 and xe: sensors, and load from the first source that works. */
#include "backends/intel/intel.h"

#include "backends/device_state.h"
#include "backends/fdinfo.h"
#include "backends/hwmon.h"
#include "backends/readings.h"
#include "base/text.h"
#include "wire/load.h"

#include <inttypes.h>
#include <string.h>

#define RECORDING "intel-memory" /* At the root of a capture: lines of address and bytes. */

#define AWAKE_PERCENT 10

/* The state of one GPU that is kept across discoveries. */
struct gpu_state {
    pci_address address;
    struct pmu *pmu;
    uint64_t memory_bytes; /* These two are cached, because a suspended GPU cannot be queried. */
    uint32_t max_clock_mhz;
    bool present;
    bool wedged;
};

struct state {
    struct gpu_state *items;
    size_t count;
};

static void *open_state(void)
{
    return xcalloc(1, sizeof(struct state));
}

static bool release_driver(void *context)
{
    struct state *state = context;
    for (size_t i = 0; i < state->count; i++)
        intel_pmu_free(TAKE(state->items[i].pmu));
    return true;
}

static void close_state(void *context)
{
    struct state *state = context;
    release_driver(state);
    free(state->items);
    free(state);
}

static struct gpu_state *find_gpu_state(struct state *state, pci_address address)
{
    for (size_t i = 0; i < state->count; i++)
        if (state->items[i].address == address)
            return &state->items[i];
    state->items = xrealloc(state->items, (state->count + 1) * sizeof(*state->items));
    state->items[state->count] = (struct gpu_state){.address = address};
    return &state->items[state->count++];
}

static bool is_ours(const struct gpu *gpu)
{
    return text_equal(gpu->device->driver, "i915") || text_equal(gpu->device->driver, "xe");
}

/* GTs are numbered across all tiles, not within each. */
static void find_gts(struct dir dir, struct intel_gpu *intel)
{
    struct strings tiles = dir_list_numbered(dir, ".", "tile");
    for (size_t t = 0; t < tiles.count; t++) {
        struct strings gts = dir_list_numbered(dir, tiles.items[t], "gt");
        for (size_t g = 0; g < gts.count; g++)
            ARENA_APPEND(
                dir.arena, intel->gts, intel->n_gts,
                (struct intel_gt){dir_sub(dir, "%s/%s", tiles.items[t], gts.items[g]).path,
                                  (uint32_t)strtoul(tiles.items[t] + strlen("tile"), NULL, 10),
                                  (uint32_t)strtoul(gts.items[g] + strlen("gt"), NULL, 10)});
    }
}

static bool read_mhz(struct dir root, const struct intel_gpu *intel, const char *on_i915,
                     const char *on_xe, uint32_t *out)
{
    uint64_t mhz;
    root.path = intel->n_gts && intel->xe ? intel->gts[0].path : intel->card;
    if (!dir_u64(root, intel->xe ? on_xe : on_i915, &mhz) || mhz > UINT32_MAX)
        return false;
    *out = (uint32_t)mhz;
    return true;
}

static struct intel_gpu *describe(const struct discovery *discovery, const struct gpu *gpu)
{
    struct dir dir = discovery_dir(discovery, gpu->path), hwmon = hwmon_find(dir);
    struct strings cards = dir_list_numbered(dir, "drm", "card");
    struct intel_gpu *intel = ARENA_NEW(discovery->arena, struct intel_gpu);
    *intel = (struct intel_gpu){
        .gpu = gpu,
        .xe = text_equal(gpu->device->driver, "xe"),
        .card = cards.count ? dir_sub(dir, "drm/%s", cards.items[0]).path : NULL,
        .hwmon = hwmon.path,
        .temperature = text_or(hwmon_input(hwmon, "temp", "pkg"), "temp1_input"),
        .memory_temperature = hwmon_input(hwmon, "temp", "vram"),
    };
    find_gts(dir, intel);
    intel_find_busy_files(discovery, intel);
    return intel;
}

static void find_max_clock(const struct discovery *discovery, const struct intel_gpu *intel,
                           struct gpu_state *kept)
{
    struct dir dir = discovery_dir(discovery, intel->gpu->path);
    if (!device_is_suspended(dir))
        read_mhz(dir, intel, "gt_RP0_freq_mhz", "freq0/rp0_freq", &kept->max_clock_mhz);
    if (kept->max_clock_mhz)
        PB_SET(intel->gpu->device, max_clock_mhz, kept->max_clock_mhz);
}

static void find_memory(const struct discovery *discovery, const struct intel_gpu *intel,
                        struct gpu_state *kept)
{
    struct dir root = discovery_dir(discovery, "");
    Pb__Device *device = intel->gpu->device;
    const char *recorded = discovery->options->sysroot ? dir_text(root, RECORDING) : NULL;
    if (!kept->memory_bytes && !device->integrated &&
        !device_is_suspended(discovery_dir(discovery, intel->gpu->path)))
        kept->memory_bytes = intel_ask_driver(root, intel).total;
    uint64_t total;
    if (!kept->memory_bytes &&
        text_to_u64(text_field(discovery->arena, recorded, device->pci, ' '), 10, &total))
        kept->memory_bytes = total;
    if (kept->memory_bytes && kept->memory_bytes <= INT64_MAX)
        PB_SET(device, memory_bytes, kept->memory_bytes);
}

static Pb__Card *find_limits(const struct discovery *discovery, const struct intel_gpu *intel)
{
    Pb__Card *card = PB_NEW(discovery->arena, card);
    struct dir hwmon = discovery_dir(discovery, intel->hwmon);
    if (device_is_suspended(discovery_dir(discovery, intel->gpu->path)))
        return card;
    double watts = 0;
    if ((hwmon_read(hwmon, "power1_rated_max", 1e6, &watts) ||
         hwmon_read(hwmon, "power2_rated_max", 1e6, &watts)) &&
        watts > 0)
        PB_SET(card, default_power_limit_watts, watts);
    card->has_slowdown_celsius =
        hwmon_limit(hwmon, intel->temperature, "crit", &card->slowdown_celsius);
    card->has_shutdown_celsius =
        hwmon_limit(hwmon, intel->temperature, "emergency", &card->shutdown_celsius);
    return card;
}

/* xe has this file only in survivability mode, in which the GPU can do nothing but accept
 * firmware. */
static bool is_in_survivability_mode(struct dir dir)
{
    return dir_has(dir, "survivability_mode");
}

static void check_usable(struct discovery *discovery, struct gpu *gpu)
{
    if (is_in_survivability_mode(discovery_dir(discovery, gpu->path))) {
        gpu->condition = PB__REASON__REASON_UNUSABLE;
        gpu->cause = "it is in survivability mode";
        gpu->fix = "flash its firmware, and bind the driver again or reboot";
    }
    device_check_render_node(discovery, gpu);
}

static const char *fingerprint(void *context, const struct sample *sample)
{
    (void)context;
    struct strings surviving = {0};
    for (size_t i = 0; i < sample->discovery->n_gpus; i++) {
        const struct gpu *gpu = sample->discovery->gpus[i];
        if (is_ours(gpu) && is_in_survivability_mode(sample_dir(sample, gpu->path)))
            strings_add(sample->arena, &surviving, gpu->device->pci);
    }
    return strings_join(sample->arena, surviving, " ");
}

static void discover(void *context, struct discovery *discovery)
{
    struct state *state = context;
    for (size_t i = 0; i < state->count; i++)
        state->items[i].present = false;

    for (size_t i = 0; i < discovery->n_gpus; i++) {
        struct gpu *gpu = discovery->gpus[i];
        if (!is_ours(gpu))
            continue;
        const struct intel_gpu *intel = gpu->detail = describe(discovery, gpu);
        struct gpu_state *kept = find_gpu_state(state, gpu->address);
        kept->present = true;
        check_usable(discovery, gpu);
        find_memory(discovery, intel, kept);
        find_max_clock(discovery, intel, kept);
        gpu->device->card = find_limits(discovery, intel);
        if (!intel_pmu_works(kept->pmu) || !discovery->options->intel_pmu) {
            intel_pmu_free(kept->pmu);
            kept->pmu = discovery->options->intel_pmu ? intel_pmu_open(discovery, intel) : NULL;
        }
    }

    for (struct gpu_state *gone = state->items; gone < state->items + state->count; gone++) {
        if (!gone->present) {
            intel_pmu_free(TAKE(gone->pmu));
            gone->memory_bytes = gone->max_clock_mhz = 0;
            gone->wedged = false;
        }
    }
}

/* The driver reports only energy, so power is derived from it. If the card's counter is missing or
 * stuck at 0, the package's counter is used. */
static void read_power(const struct sample *sample, struct dir hwmon, Pb__GpuLoad *load)
{
    uint64_t microjoules = 0;
    const char *file = "energy1_input";
    if (!dir_u64(hwmon, file, &microjoules) || !microjoules)
        dir_u64(hwmon, file = "energy2_input", &microjoules);
    if (microjoules) {
        PB_SET(load, energy_joules, (double)microjoules / 1e6);
        struct step step = counter_step(sample->counters, dir_sub(hwmon, "%s", file).path,
                                        COUNTER_RESETS, microjoules);
        if (step.known && step.increase)
            PB_SET(load, power_watts, (double)(uint64_t)(counter_rate(step) * 1e4 + 0.5) / 10);
    }

    static const char *const limits[] = {"power1_max", "power1_cap", "power2_max", "power2_cap"};
    for (size_t i = 0; i < ARRAY_LEN(limits) && !load->has_power_limit_watts; i++)
        load->has_power_limit_watts = hwmon_read(hwmon, limits[i], 1e6, &load->power_limit_watts) &&
                                      load->power_limit_watts > 0;
}

static bool is_throttled_by(struct dir gt, const struct intel_gpu *intel, const char *reason)
{
    uint64_t set = 0;
    dir_u64(gt,
            arena_concat(gt.arena, intel->xe ? "freq0/throttle/" : "gt/gt0/throttle_", "reason_",
                         reason),
            &set);
    return set;
}

static void read_throttles(const struct sample *sample, const struct intel_gpu *intel,
                           Pb__GpuLoad *load)
{
    struct dir gt =
        sample_dir(sample, intel->n_gts && intel->xe ? intel->gts[0].path : intel->card);
    uint64_t any;
    if (!dir_u64(gt, intel->xe ? "freq0/throttle/status" : "gt/gt0/throttle_reason_status", &any))
        return;
    Pb__Health *health = load->health = PB_NEW(sample->arena, health);
    PB_SET(health, throttled, any != 0);
    if (!any)
        return;
    if (is_throttled_by(gt, intel, "pl1") || is_throttled_by(gt, intel, "pl2") ||
        is_throttled_by(gt, intel, "pl4") || is_throttled_by(gt, intel, "vr_tdc"))
        PB_ADD(sample->arena, health, throttles, PB__THROTTLE__THROTTLE_POWER_CAP);
    if (is_throttled_by(gt, intel, "thermal") || is_throttled_by(gt, intel, "ratl") ||
        is_throttled_by(gt, intel, "vr_thermalert"))
        PB_ADD(sample->arena, health, throttles, PB__THROTTLE__THROTTLE_SOFTWARE_THERMAL);
    if (is_throttled_by(gt, intel, "prochot"))
        PB_ADD(sample->arena, health, throttles, PB__THROTTLE__THROTTLE_HARDWARE_THERMAL);
}

static void read_sensors(const struct sample *sample, const struct intel_gpu *intel,
                         Pb__GpuLoad *load)
{
    struct dir root = sample_dir(sample, ""), hwmon = sample_dir(sample, intel->hwmon);
    load->has_temperature_celsius =
        hwmon_read(hwmon, intel->temperature, 1e3, &load->temperature_celsius);
    load->has_memory_temperature_celsius =
        hwmon_read(hwmon, intel->memory_temperature, 1e3, &load->memory_temperature_celsius);
    load->has_graphics_clock_mhz =
        read_mhz(root, intel, "gt_act_freq_mhz", "freq0/act_freq", &load->graphics_clock_mhz);
    read_power(sample, hwmon, load);
    read_throttles(sample, intel, load);
}

/* False if the GPU is wedged. */
static bool ask_driver(struct sample *sample, const struct intel_gpu *intel, Pb__GpuLoad *load)
{
    struct intel_answer answer = intel_ask_driver(sample_dir(sample, ""), intel);
    if (answer.wedged) {
        load_set_unusable(load, "its driver has declared it wedged, after a reset failed",
                          "bind the driver again, or reboot");
        return false;
    }
    reading_check(sample, intel->gpu, "its render node", answer.error, load);
    /* The driver always uses some memory itself, so 0 means that it refuses to tell. */
    if (answer.used)
        PB_SET(load, memory_used_bytes, answer.used);
    else if (answer.total)
        sample_warn(sample, "memory-hidden", "run the agent with CAP_PERFMON",
                    "Intel's driver does not tell the agent how much memory is in use");
    return true;
}

static void read_engines(struct sample *sample, const struct intel_gpu *intel, struct pmu *pmu,
                         const Pb__GpuLoad *from_clients, Pb__GpuLoad *load)
{
    /* Read this in every sample, so that there is a previous value when it is needed. */
    const Pb__GpuLoad *from_residency = intel_sample_idle_residency(sample, intel, load);
    const Pb__GpuLoad *found = intel_sample_busy_files(sample, intel, load);
    found = found ? found : intel_pmu_sample(pmu, sample, intel, load);
    /* If the GPU is awake with no visible user, a process may be hidden or too short-lived to
     * see. */
    if (!found && from_residency && from_residency->busy_percent > AWAKE_PERCENT &&
        (!load->n_processes || !load->processes_complete)) {
        found = from_residency;
        load->processes_complete = false;
    }
    found = found ? found : from_clients ? from_clients : from_residency;
    if (found)
        load_take_engines(load, found);
}

static void sample_gpus(void *context, struct sample *sample)
{
    for (size_t i = 0; i < sample->discovery->n_gpus; i++) {
        const struct gpu *gpu = sample->discovery->gpus[i];
        const struct intel_gpu *intel = gpu->detail;
        Pb__GpuLoad *load = sample->loads[i];
        if (!is_ours(gpu) || !intel)
            continue;

        sample_scan_gpu_fds(sample, true);
        const Pb__GpuLoad *from_clients = fdinfo_sample(sample, i, intel_engine_class);
        struct gpu_state *kept = find_gpu_state(context, gpu->address);
        struct dir dir = sample_dir(sample, gpu->path);
        /* A wedged GPU can be suspended, but it is still wedged. */
        if (!kept->wedged && device_is_suspended(dir)) {
            PB_SET(load, suspended, true);
            continue;
        }
        device_check_bus(dir, load);
        kept->wedged = !ask_driver(sample, intel, load);
        read_engines(sample, intel, kept->pmu, from_clients, load);
        read_sensors(sample, intel, load);
    }
}

static void record(void *context, struct arena *arena, struct extra_files *files)
{
    const struct state *state = context;
    struct strings lines = {0};
    for (const struct gpu_state *gpu = state->items; gpu < state->items + state->count; gpu++)
        if (gpu->memory_bytes)
            strings_add(arena, &lines,
                        arena_printf(arena, "%s %" PRIu64 "\n", pci_format(arena, gpu->address),
                                     gpu->memory_bytes));
    if (lines.count)
        ARENA_APPEND(arena, files->items, files->count,
                     (struct extra_file){RECORDING, bytes_of(strings_join(arena, lines, ""))});
}

const struct backend intel_backend = {.open = open_state,
                                      .close = close_state,
                                      .refresh = fingerprint,
                                      .discover = discover,
                                      .sample = sample_gpus,
                                      .release_driver = release_driver,
                                      .record = record};
