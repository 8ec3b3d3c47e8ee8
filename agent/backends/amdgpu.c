/* AMD's identity, load and sensors from sysfs, none of which needs privilege. */
#include "backends/backend.h"

#include "backends/hwmon.h"
#include "base/text.h"

#include <string.h>

/* Where a GPU's readings are. Any may be NULL. */
struct sensors {
    const char *hwmon;
    const char *edge, *junction, *memory; /* Temperatures. */
    const char *graphics_clock, *memory_clock;
};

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

static void discover(void *state, struct survey *survey)
{
    (void)state;
    for (size_t i = 0; i < survey->n_gpus; i++) {
        struct gpu *gpu = survey->gpus[i];
        if (!is_ours(gpu))
            continue;
        Pb__Device *device = gpu->device;
        struct dir dir = survey_dir(survey, gpu->path), hwmon = hwmon_find(dir);
        gpu->detail = find_sensors(hwmon);

        device->model = dir_label(dir, "product_name");
        device->uuid = dir_label(dir, "unique_id");
        uint64_t memory_bytes;
        if (dir_u64(dir, "mem_info_vram_total", &memory_bytes) && memory_bytes)
            PB_SET(device, memory_bytes, memory_bytes);
        /* Only an APU has a northbridge voltage. */
        if (hwmon_input(hwmon, "in", "vddnb"))
            PB_SET(device, integrated, true);
    }
}

static bool read_percent(struct dir dir, const char *file, double *out)
{
    uint64_t percent;
    if (!dir_u64(dir, file, &percent) || percent > 100)
        return false;
    *out = (double)percent;
    return true;
}

/* The starred line of a table such as "0: 500Mhz\n1: 2660Mhz *". Some have no star, or two. */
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

static void sample_gpus(void *state, struct sample *sample)
{
    (void)state;
    for (size_t i = 0; i < sample->survey->n_gpus; i++) {
        const struct gpu *gpu = sample->survey->gpus[i];
        Pb__GpuLoad *load = sample->loads[i];
        if (!is_ours(gpu) || !gpu->detail)
            continue;
        struct dir dir = sample_dir(sample, gpu->path);
        if (device_is_suspended(dir)) {
            PB_SET(load, suspended, true);
            continue;
        }

        load->has_busy_percent = read_percent(dir, "gpu_busy_percent", &load->busy_percent);
        if (load->has_busy_percent)
            PB_SET(load, source, PB__SOURCE__SOURCE_SYSFS);
        load->has_memory_busy_percent =
            read_percent(dir, "mem_busy_percent", &load->memory_busy_percent);
        load->has_memory_used_bytes = dir_u64(dir, "mem_info_vram_used", &load->memory_used_bytes);
        read_sensors(dir, gpu->detail, load);
    }
}

const struct backend amdgpu_backend = {.discover = discover, .sample = sample_gpus};
