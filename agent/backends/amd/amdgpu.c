/* AMD GPUs: identity, load, sensors and errors from sysfs, combined with KFD and fdinfo. */
#include "backends/backend.h"

#include "backends/amd/kfd.h"
#include "backends/amd/ras.h"
#include "backends/amd/telemetry.h"
#include "backends/device_state.h"
#include "backends/fdinfo.h"
#include "backends/hwmon.h"
#include "backends/readings.h"
#include "base/text.h"
#include "wire/card.h"
#include "wire/load.h"

#include <string.h>

/* The names of a GPU's sensor files, any of which may be NULL, and the state of its error
 * polling. */
struct sensors {
    const char *hwmon;
    const char *edge, *junction, *memory; /* Temperatures. */
    const char *graphics_clock, *memory_clock;
    struct ras *ras;

    bool has_video_load;
    unsigned samples_until_errors;
    bool bus_failed;
    uint64_t memory_bytes; /* The whole card's memory, or 0. */
};

#define SAMPLES_PER_ERROR_READING 10 /* Reading an error file queries the GPU's firmware. */
#define BUSY_FILE "gpu_busy_percent"
#define MI300A 0x74a0
#define MI300A_VIRTUAL 0x74b4

/* The load and memory that a partitioned card may show without any process to explain them. */
#define STRAY_BUSY_PERCENT 10
#define STRAY_MEMORY_PERCENT 5
#define STRAY_MEMORY_BYTES GIB
#define STRAY_SAMPLES 2

static bool is_ours(const struct gpu *gpu)
{
    return text_equal(gpu->device->driver, "amdgpu") || text_equal(gpu->device->driver, "radeon");
}

static struct sensors *find_sensors(struct dir hwmon)
{
    struct sensors *sensors = ARENA_NEW(hwmon.arena, struct sensors);
    *sensors = (struct sensors){
        .hwmon = hwmon.path,
        .edge = hwmon_input(hwmon, "temp", "edge"),
        .junction = hwmon_input(hwmon, "temp", "junction"),
        .memory = hwmon_input(hwmon, "temp", "mem"),
        .graphics_clock = hwmon_input(hwmon, "freq", "sclk"),
        .memory_clock = hwmon_input(hwmon, "freq", "mclk"),
    };
    if (dir_has(hwmon, "temp1_input") && !dir_has(hwmon, "temp1_label"))
        sensors->edge = "temp1_input"; /* Older drivers have one channel and no label. */
    return sensors;
}

static void discover(void *state, struct discovery *discovery)
{
    (void)state;
    kfd_add_gpus(discovery);
    for (size_t i = 0; i < discovery->n_gpus; i++) {
        struct gpu *gpu = discovery->gpus[i];
        if (!is_ours(gpu))
            continue;
        Pb__Device *device = gpu->device;
        struct dir dir = discovery_dir(discovery, gpu->path), hwmon = hwmon_find(dir);
        struct sensors *sensors = gpu->detail = find_sensors(hwmon);
        sensors->ras = ras_find(dir);
        device->card =
            amd_describe_card(dir, hwmon, sensors->edge, sensors->junction, sensors->memory);

        sensors->has_video_load = dir_has(dir, "vcn_busy_percent");
        device->model = dir_label(dir, "product_name");
        device->uuid = dir_label(dir, "unique_id");
        device->serial = dir_label(dir, "serial_number");
        device->firmware = dir_label(dir, "vbios_version");
        if (dir_u64(dir, "mem_info_vram_total", &sensors->memory_bytes) && sensors->memory_bytes)
            PB_SET(device, memory_bytes, sensors->memory_bytes);
        /* Only an APU has a northbridge voltage. */
        if (hwmon_input(hwmon, "in", "vddnb"))
            PB_SET(device, integrated, true);
        if (gpu->device_id == MI300A || gpu->device_id == MI300A_VIRTUAL)
            PB_SET(device, memory_is_numa, true);
    }
    kfd_describe_gpus(discovery);
    for (size_t i = 0; i < discovery->n_gpus; i++)
        if (is_ours(discovery->gpus[i]))
            device_check_render_node(discovery, discovery->gpus[i]);
}

static bool read_percent(struct dir dir, const char *file, double *out)
{
    uint64_t percent;
    if (!dir_u64(dir, file, &percent) || percent > 100)
        return false;
    *out = (double)percent;
    return true;
}

/* Reads the starred line of a table such as "0: 500Mhz\n1: 2660Mhz *". Some tables have no star, or
 * two. */
static bool read_current_level(struct dir dir, const char *file, uint64_t *mhz)
{
    struct strings lines = strings_split(dir.arena, dir_text(dir, file), "\n");
    size_t found = 0;
    for (size_t i = 0; i < lines.count; i++) {
        const char *at = strchr(lines.items[i], ':');
        if (!at || !strchr(at, '*'))
            continue;
        at += strspn(at, ": \t");
        uint64_t level;
        if (!text_take_u64(&at, &level) || (found++ && level != *mhz))
            return false;
        *mhz = level;
    }
    return found;
}

static bool read_clock(struct dir dir, struct dir hwmon, const char *input, const char *table,
                       uint32_t *out)
{
    uint64_t hertz, mhz = 0;
    if (input && dir_u64(hwmon, input, &hertz))
        mhz = (hertz + 500000) / 1000000;
    else if (!read_current_level(dir, table, &mhz))
        return false;
    *out = (uint32_t)mhz;
    return mhz <= UINT32_MAX;
}

static void read_sensors(struct dir dir, const struct sensors *sensors, Pb__GpuLoad *load)
{
    struct dir hwmon = {.root = dir.root, .arena = dir.arena, .path = sensors->hwmon};
    load->has_hotspot_temperature_celsius =
        hwmon_read(hwmon, sensors->junction, 1e3, &load->hotspot_temperature_celsius);
    load->has_memory_temperature_celsius =
        hwmon_read(hwmon, sensors->memory, 1e3, &load->memory_temperature_celsius);
    /* Instinct parts have no edge sensor. */
    load->has_temperature_celsius = hwmon_read(
        hwmon, sensors->edge ? sensors->edge : sensors->junction, 1e3, &load->temperature_celsius);

    load->has_power_watts = hwmon_read(hwmon, "power1_average", 1e6, &load->power_watts) ||
                            hwmon_read(hwmon, "power1_input", 1e6, &load->power_watts);
    load->has_power_limit_watts = hwmon_read(hwmon, "power1_cap", 1e6, &load->power_limit_watts);

    load->has_graphics_clock_mhz =
        read_clock(dir, hwmon, sensors->graphics_clock, "pp_dpm_sclk", &load->graphics_clock_mhz);
    load->has_memory_clock_mhz =
        read_clock(dir, hwmon, sensors->memory_clock, "pp_dpm_mclk", &load->memory_clock_mhz);
}

/* During a reset the file exists, but reading it fails. Some models never support it. */
static void read_busy(const struct sample *sample, const struct gpu *gpu, Pb__GpuLoad *load)
{
    struct dir dir = sample_dir(sample, gpu->path);
    uint64_t percent;
    int error = reading_u64(dir, BUSY_FILE, 100, &percent);
    if (!error) {
        PB_SET(load, busy_percent, (double)percent);
        PB_SET(load, source, PB__SOURCE__SOURCE_SYSFS);
    }
    enum reading_state state = reading_check(sample, gpu, BUSY_FILE, error, load);
    /* Newer kernels also fail the read while a GPU suspends or resumes, which is not a hang. */
    if (state == READING_HARMLESS || error == READING_MALFORMED ||
        (state == READING_FAILED && !device_is_powered(dir)))
        return;
    load_set_condition(load, PB__REASON__REASON_HUNG,
                       arena_printf(sample->arena, "its load cannot be read, as during a reset: %s",
                                    strerror(error)));
}

static void read_memory_used(const struct sample *sample, const struct gpu *gpu, Pb__GpuLoad *load)
{
    static const char file[] = "mem_info_vram_used";
    int error =
        reading_u64(sample_dir(sample, gpu->path), file, INT64_MAX, &load->memory_used_bytes);
    load->has_memory_used_bytes = !error;
    reading_check(sample, gpu, file, error, load);
}

static void read_card(const struct sample *sample, const struct gpu *gpu, Pb__GpuLoad *load)
{
    struct dir dir = sample_dir(sample, gpu->path);
    struct sensors *sensors = gpu->detail;
    if (device_is_suspended(dir)) {
        PB_SET(load, suspended, true);
        /* Keep the reading's history alive, so that one failure on resume does not count as a
         * lasting one. */
        reading_check(sample, gpu, BUSY_FILE, ENOENT, load);
        ras_sample(sensors->ras, sample, gpu, false, load);
        return;
    }
    bool due = sensors->samples_until_errors-- == 0;
    if (due)
        sensors->samples_until_errors = SAMPLES_PER_ERROR_READING - 1;
    if (due || sensors->bus_failed)
        sensors->bus_failed = !device_check_bus(dir, load);

    read_busy(sample, gpu, load);
    read_memory_used(sample, gpu, load);
    ras_sample(sensors->ras, sample, gpu, due, load);
    load->has_memory_busy_percent =
        read_percent(dir, "mem_busy_percent", &load->memory_busy_percent);
    read_sensors(dir, sensors, load);

    /* Video work shows in neither of the other two loads. */
    double video_percent;
    if (sensors->has_video_load && read_percent(dir, "vcn_busy_percent", &video_percent) &&
        video_percent > 0) {
        Pb__Engine *engine = load_add_engine(sample->arena, load, "vcn");
        PB_SET(engine, busy_percent, video_percent);
    }
}

/* Returns false if the card's own figures show that it has no new user. A process that starts to
 * use a GPU always takes some memory. */
static bool may_have_new_user(const struct sample *sample, const struct gpu *gpu,
                              const Pb__GpuLoad *card)
{
    if (gpu->device->instance)
        return true;
    if (card->suspended)
        return false;
    if (!card->has_busy_percent || !card->has_memory_used_bytes || gpu->device->integrated)
        return true;
    uint64_t signs = card->memory_used_bytes << 1 | (card->busy_percent > 0);
    struct step step = counter_step(sample->counters, gpu->path, COUNTER_RESETS, signs);
    return !step.known || step.increase;
}

static const char *own_name(const char *name)
{
    return name;
}

static void read_clients(struct sample *sample, size_t index)
{
    Pb__GpuLoad *load = sample->loads[index], *found = fdinfo_sample(sample, index, own_name);
    /* fdinfo does not time ROCm's work, so its figures are only a lower bound. */
    if (found && found->n_engines && !load->suspended) {
        PB_SET(found, bound, PB__BOUND__BOUND_LOWER);
        for (size_t i = 0; i < load->n_engines; i++)
            PB_ADD(sample->arena, found, engines, load->engines[i]);
        load_take_engines(load, found);
    }
    kfd_add_processes(sample, index);
}

/* A card and its range of GPUs in the discovery: its partitions, or just the card itself. */
struct card {
    const struct gpu *gpu; /* The first GPU of the range. */
    Pb__GpuLoad *load;
    size_t first, end;
};

/* Describes any use of the card that no process on its partitions explains, or returns NULL. */
static const char *find_stray_use(const struct sample *sample, const struct card *card)
{
    bool has_user = false;
    uint64_t stray = card->gpu->device->memory_is_numa ? 0 : card->load->memory_used_bytes;
    for (size_t i = card->first; i < card->end; i++) {
        for (size_t p = 0; p < sample->loads[i]->n_processes; p++) {
            const Pb__Process *process = sample->loads[i]->processes[p];
            has_user = has_user || process->computes;
            bool may_hold_all = process->computes && !process->has_memory_bytes;
            stray -= may_hold_all || process->memory_bytes > stray ? stray : process->memory_bytes;
        }
    }
    const struct sensors *sensors = card->gpu->detail;
    if (stray > STRAY_MEMORY_BYTES && stray > sensors->memory_bytes / 100 * STRAY_MEMORY_PERCENT)
        return "its card has memory in use that no process on any partition holds";
    if (!has_user && card->load->busy_percent > STRAY_BUSY_PERCENT)
        return "its card is busy, and no process is seen on any partition";
    return NULL;
}

/* Partitions have no memory figures of their own, so unexplained use may be on any of them. It is
 * normal for a moment while a job ends. */
static void check_partitions(const struct sample *sample, const struct card *card)
{
    const char *name = arena_concat(sample->arena, card->gpu->device->pci, " ", "stray use");
    const char *stray = find_stray_use(sample, card);
    uint64_t samples = STRAY_SAMPLES;
    counter_last_value(sample->counters, name, &samples);
    samples = stray ? samples + 1 : 0;
    counter_step(sample->counters, name, COUNTER_RESETS, samples);

    for (size_t i = card->first; stray && i < card->end; i++) {
        Pb__GpuLoad *load = sample->loads[i];
        bool has_user = false;
        for (size_t p = 0; p < load->n_processes; p++)
            has_user = has_user || load->processes[p]->computes;
        load->processes_complete = false;
        if (samples > STRAY_SAMPLES && !has_user && !load->condition) {
            load_set_condition(load, PB__REASON__REASON_USE_UNKNOWN, stray);
            load->condition_fix = "find the process with `amd-smi process`, or reset the GPU";
        }
    }
}

/* Copies the card's readings to a partition, keeping any condition that discovery gave it. */
static void copy_to_partition(struct arena *arena, const Pb__GpuLoad *card, Pb__GpuLoad *load)
{
    Pb__GpuLoad before = *load;
    *load = *load_of_slice(arena, card);
    card_share_with_slice(card, load);
    if (before.condition)
        load_set_condition(load, before.condition, before.condition_detail);
    if (before.condition && load->condition == before.condition)
        load->condition_fix = before.condition_fix;
}

static void sample_gpus(void *state, struct sample *sample)
{
    struct card *cards = NULL;
    size_t n_cards = 0;
    bool force_full_scan = false;
    for (size_t i = 0; i < sample->discovery->n_gpus; i++) {
        const struct gpu *gpu = sample->discovery->gpus[i];
        if (!is_ours(gpu) || !gpu->detail)
            continue;
        /* A card's partitions share one `detail`, and are adjacent except for lost ones. */
        if (!n_cards || gpu->detail != cards[n_cards - 1].gpu->detail) {
            Pb__GpuLoad *load =
                gpu->device->instance ? PB_NEW(sample->arena, gpu_load) : sample->loads[i];
            read_card(sample, gpu, load);
            if (!load->suspended && !load->condition)
                amd_telemetry_sample(state, sample, gpu, load);
            force_full_scan = may_have_new_user(sample, gpu, load) || force_full_scan;
            ARENA_APPEND(sample->arena, cards, n_cards, (struct card){gpu, load, i, i});
        }
        cards[n_cards - 1].end = i + 1;
        if (!gpu->device->instance)
            continue;
        const Pb__GpuLoad *whole = cards[n_cards - 1].load;
        copy_to_partition(sample->arena, whole, sample->loads[i]);
        if (!whole->suspended && !whole->condition)
            amd_telemetry_partition(state, gpu, sample->loads[i]);
    }

    for (size_t c = 0; c < n_cards; c++) {
        sample_scan_gpu_fds(sample, force_full_scan);
        for (size_t i = cards[c].first; i < cards[c].end; i++)
            if (sample->discovery->gpus[i]->detail)
                read_clients(sample, i);
        if (cards[c].gpu->device->instance)
            check_partitions(sample, &cards[c]);
    }
}

static const char *fingerprint(void *state, const struct sample *sample)
{
    (void)state;
    return kfd_fingerprint(sample);
}

static void *open_state(void)
{
    return amd_telemetry_new();
}

static void close_state(void *state)
{
    amd_telemetry_free(state);
}

const struct backend amdgpu_backend = {.open = open_state,
                                       .close = close_state,
                                       .refresh = fingerprint,
                                       .discover = discover,
                                       .sample = sample_gpus};
