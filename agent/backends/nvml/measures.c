/* Reads a GPU's memory use, engine load and sensors. */
#include "backends/nvml/reader.h"

#include "wire/load.h"

enum {
    CLOCK_GRAPHICS = 0,
    CLOCK_SM = 1,
    CLOCK_MEMORY = 2,
    FIELD_MEMORY_TEMPERATURE = 82,
    GPM_GRAPHICS = 1,
    GPM_SM = 2,
    GPM_TENSOR = 5,
};

#define SHORTEST_GPM_SPAN (110 * MILLISECOND) /* NVML wants over 100 ms. */

void nvml_read_memory(struct nvml_reading *reading, struct nvml_device *handle, Pb__Device *device,
                      Pb__GpuLoad *load)
{
    struct nvml_memory_v2 newer = {.version = NVML_MEMORY_V2};
    struct nvml_memory memory = {0};
    if (!READ_VITAL(reading, "memory",
                    READ(reading, DeviceGetMemoryInfo_v2, handle, &newer) ||
                        READ(reading, DeviceGetMemoryInfo, handle, &memory)))
        return;
    if (!memory.total)
        memory = (struct nvml_memory){.total = newer.total, .used = newer.used};

    /* A GPU that shares the system's memory may say 0. */
    if (memory.total == 0 || memory.total > INT64_MAX)
        return;
    PB_SET(device, memory_bytes, memory.total);
    if (memory.used <= memory.total)
        PB_SET(load, memory_used_bytes, memory.used);
}

static void add_engine(struct nvml_reading *reading, Pb__GpuLoad *load, const char *class,
                       uint32_t percent)
{
    if (percent > 100)
        return;
    PB_SET(load, source, PB__SOURCE__SOURCE_NVML);
    Pb__Engine *engine = load_add_engine(reading->arena, load, class);
    PB_SET(engine, busy_percent, percent);
}

void nvml_read_engines(struct nvml_reading *reading, Pb__GpuLoad *load)
{
    struct nvml_device *handle = reading->card->handle;
    uint32_t percent, period_us;
    if (READ(reading, DeviceGetDecoderUtilization, handle, &percent, &period_us))
        add_engine(reading, load, "decoder", percent);
    if (READ(reading, DeviceGetEncoderUtilization, handle, &percent, &period_us))
        add_engine(reading, load, "encoder", percent);

    struct nvml_utilization rates;
    if (READ_VITAL(reading, "load", READ(reading, DeviceGetUtilizationRates, handle, &rates))) {
        add_engine(reading, load, "graphics", rates.gpu);
        if (rates.gpu <= 100)
            PB_SET(load, busy_percent, rates.gpu);
        if (rates.memory <= 100)
            PB_SET(load, memory_busy_percent, rates.memory);
    }

    if (READ(reading, DeviceGetJpgUtilization, handle, &percent, &period_us))
        add_engine(reading, load, "jpeg", percent);
    if (READ(reading, DeviceGetOfaUtilization, handle, &percent, &period_us))
        add_engine(reading, load, "optical-flow", percent);
}

bool nvml_read_field(struct nvml_reading *reading, uint32_t id, uint32_t *out)
{
    struct nvml_field field = {.id = id, .status = NVML_NOT_SUPPORTED};
    if (!READ(reading, DeviceGetFieldValues, reading->card->handle, 1, &field) ||
        !nvml_note_status(reading, "DeviceGetFieldValues", (int)field.status) || field.type == 0)
        return false;
    *out = field.type >= 2 && field.type <= 4 ? (uint32_t)field.wide : field.narrow;
    return true;
}

bool nvml_sum_fields(struct nvml_reading *reading, struct nvml_field *fields, size_t count,
                     uint64_t *out)
{
    for (size_t i = 0; i < count; i++)
        fields[i].status = NVML_NOT_SUPPORTED;
    reading->error = 0;
    if (!READ(reading, DeviceGetFieldValues, reading->card->handle, (int)count, fields))
        return false;
    bool any = false;
    *out = 0;
    for (const struct nvml_field *field = fields; field < fields + count; field++) {
        if (!nvml_note_status(reading, "DeviceGetFieldValues", (int)field->status) || !field->type)
            continue;
        uint64_t value = field->type >= 2 && field->type <= 4 ? field->wide : field->narrow;
        if (value > INT64_MAX - *out)
            return false;
        *out += value;
        any = true;
    }
    return any && !reading->error;
}

void nvml_read_sensors(struct nvml_reading *reading, Pb__GpuLoad *load)
{
    struct nvml_device *handle = reading->card->handle;
    uint32_t value;
    struct nvml_temperature temperature = {.version = NVML_TEMPERATURE_V1};
    reading->error = 0;
    if (READ(reading, DeviceGetTemperatureV, handle, &temperature))
        PB_SET(load, temperature_celsius, temperature.celsius);
    else if (READ(reading, DeviceGetTemperature, handle, 0, &value))
        PB_SET(load, temperature_celsius, value);
    /* Some healthy boards have one sensor that always fails, but not both. */
    if (load->has_temperature_celsius || !reading->error
            ? READ(reading, DeviceGetPowerUsage, handle, &value)
            : READ_VITAL(reading, "temperature and power",
                         READ(reading, DeviceGetPowerUsage, handle, &value)))
        PB_SET(load, power_watts, value / 1e3);
    if (nvml_read_field(reading, FIELD_MEMORY_TEMPERATURE, &value) && value)
        PB_SET(load, memory_temperature_celsius, value);

    if (READ(reading, DeviceGetEnforcedPowerLimit, handle, &value))
        PB_SET(load, power_limit_watts, value / 1e3);
    uint64_t millijoules;
    if (READ(reading, DeviceGetTotalEnergyConsumption, handle, &millijoules))
        PB_SET(load, energy_joules, (double)millijoules / 1e3);

    load->has_graphics_clock_mhz =
        READ(reading, DeviceGetClockInfo, handle, CLOCK_GRAPHICS, &load->graphics_clock_mhz);
    load->has_sm_clock_mhz =
        READ(reading, DeviceGetClockInfo, handle, CLOCK_SM, &load->sm_clock_mhz);
    load->has_memory_clock_mhz =
        READ(reading, DeviceGetClockInfo, handle, CLOCK_MEMORY, &load->memory_clock_mhz);
}

static struct gpm_track *find_track(struct nvml_reading *reading, uint32_t gpu_instance)
{
    struct nvml_card *card = reading->card;
    for (size_t i = 0; i < card->n_tracks; i++)
        if (card->tracks[i].gpu_instance == gpu_instance)
            return &card->tracks[i];

    struct gpm_track track = {.gpu_instance = gpu_instance};
    struct nvml_gpm_support support = {.version = 1};
    if (READ(reading, GpmQueryDeviceSupport, card->handle, &support) && support.supported &&
        READ(reading, GpmSampleAlloc, &track.earlier))
        READ(reading, GpmSampleAlloc, &track.later);
    ARENA_APPEND(reading->card_arena, card->tracks, card->n_tracks, track);
    return &card->tracks[card->n_tracks - 1];
}

static void advance_track(struct nvml_reading *reading, struct gpm_track *track)
{
    struct nvml_device *handle = reading->card->handle;
    bool sampled = track->gpu_instance == NVML_NO_INSTANCE
                       ? READ(reading, GpmSampleGet, handle, track->later)
                       : READ(reading, GpmMigSampleGet, handle, track->gpu_instance, track->later);
    struct nvml_gpm_metrics query = {
        .version = 1,
        .count = ARRAY_LEN(track->metrics),
        .earlier = track->earlier,
        .later = track->later,
        .metrics = {{.id = GPM_GRAPHICS}, {.id = GPM_SM}, {.id = GPM_TENSOR}},
    };
    track->known = sampled && track->earlier_at && READ(reading, GpmMetricsGet, &query);
    for (size_t i = 0; i < ARRAY_LEN(track->metrics); i++)
        track->metrics[i] = query.metrics[i];
    track->earlier = query.later;
    track->later = query.earlier;
    track->earlier_at = sampled ? reading->now : 0;
}

static bool take_metric(const struct nvml_gpm_metric *metric, double *out)
{
    if (metric->status != NVML_OK || !(metric->value >= 0 && metric->value <= 101))
        return false;
    *out = load_round_percent(metric->value);
    return true;
}

void nvml_read_activity(struct nvml_reading *reading, uint32_t gpu_instance, Pb__GpuLoad *load)
{
    struct gpm_track *track = find_track(reading, gpu_instance);
    if (track->later && reading->now - track->earlier_at >= SHORTEST_GPM_SPAN)
        advance_track(reading, track);
    if (!track->known)
        return;

    load->has_sm_active_percent = take_metric(&track->metrics[1], &load->sm_active_percent);
    load->has_tensor_active_percent = take_metric(&track->metrics[2], &load->tensor_active_percent);
    if (!load->has_busy_percent && take_metric(&track->metrics[0], &load->busy_percent)) {
        load->has_busy_percent = true;
        PB_SET(load, source, PB__SOURCE__SOURCE_NVML);
    }
}
