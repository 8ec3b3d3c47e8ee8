/* Reads what seldom changes: a card's limits, its ECC mode, its PCIe link and its memory's history.
 */
#include "backends/nvml/reader.h"

enum {
    THRESHOLD_SHUTDOWN = 0,
    THRESHOLD_SLOWDOWN = 1,
    THRESHOLD_MEMORY_MAX = 2,
    THRESHOLD_GPU_MAX = 3,
    LOWEST_LIMIT_CELSIUS = 50,
    HIGHEST_LIMIT_CELSIUS = 150,
    FIELD_LIFETIME_CORRECTED = 5,
    FIELD_LIFETIME_UNCORRECTED = 6,
    FIELD_RETIRED_SINGLE_BIT = 29,
    FIELD_RETIRED_DOUBLE_BIT = 30,
};

/* Newer cards state their limits as margins. Those are no temperatures, and are left out. */
static bool read_threshold(struct nvml_reading *reading, uint32_t which, uint32_t *out)
{
    uint32_t celsius;
    if (!READ(reading, DeviceGetTemperatureThreshold, reading->card->handle, which, &celsius) ||
        celsius < LOWEST_LIMIT_CELSIUS || celsius > HIGHEST_LIMIT_CELSIUS)
        return false;
    *out = celsius;
    return true;
}

void nvml_read_fixed_limits(struct nvml_reading *reading, Pb__Card *out)
{
    struct nvml_device *handle = reading->card->handle;
#define THRESHOLD(field, which) out->has_##field = read_threshold(reading, which, &out->field)
    THRESHOLD(max_operating_celsius, THRESHOLD_GPU_MAX);
    THRESHOLD(slowdown_celsius, THRESHOLD_SLOWDOWN);
    THRESHOLD(shutdown_celsius, THRESHOLD_SHUTDOWN);
    THRESHOLD(memory_slowdown_celsius, THRESHOLD_MEMORY_MAX);
    uint32_t milliwatts;
    if (READ(reading, DeviceGetPowerManagementDefaultLimit, handle, &milliwatts) && milliwatts)
        PB_SET(out, default_power_limit_watts, milliwatts / 1e3);

    /* `allowed` is the most that the card and its slot can do together. */
    uint32_t width, allowed, own;
    bool has_allowed = READ(reading, DeviceGetMaxPcieLinkGeneration, handle, &allowed) && allowed;
    bool has_own = READ(reading, DeviceGetGpuMaxPcieLinkGeneration, handle, &own);
    if (!READ(reading, DeviceGetMaxPcieLinkWidth, handle, &width) || !width)
        return;
    out->pcie = PB_NEW(reading->card_arena, pcie_limits);
    PB_SET(out->pcie, width, width);
    if (has_allowed)
        PB_SET(out->pcie, generation, has_own && own > allowed ? own : allowed);
    if (has_allowed && out->pcie->generation > allowed)
        PB_SET(out->pcie, slot_generation, allowed);
}

static void read_pcie(struct nvml_reading *reading, Pb__Readings *readings)
{
    struct nvml_device *handle = reading->card->handle;
    uint32_t value;
    if (READ(reading, DeviceGetCurrPcieLinkWidth, handle, &value) && value)
        PB_SET(readings, pcie_width, value);
    if (READ(reading, DeviceGetCurrPcieLinkGeneration, handle, &value) && value)
        PB_SET(readings, pcie_generation, value);
    if (READ(reading, DeviceGetPcieReplayCounter, handle, &value))
        PB_SET(readings, pcie_replays, value);
}

static void read_memory_history(struct nvml_reading *reading, Pb__Readings *readings)
{
    uint64_t count;
    if (nvml_sum_fields(reading, &(struct nvml_field){.id = FIELD_LIFETIME_CORRECTED}, 1, &count))
        PB_SET(readings, lifetime_corrected_errors, count);
    if (nvml_sum_fields(reading, &(struct nvml_field){.id = FIELD_LIFETIME_UNCORRECTED}, 1, &count))
        PB_SET(readings, lifetime_uncorrected_errors, count);
    struct nvml_field retired[] = {{.id = FIELD_RETIRED_SINGLE_BIT},
                                   {.id = FIELD_RETIRED_DOUBLE_BIT}};
    if (nvml_sum_fields(reading, retired, ARRAY_LEN(retired), &count) && count <= UINT32_MAX)
        PB_SET(readings, retired_pages, (uint32_t)count);
    struct nvml_spare_rows banks;
    if (READ(reading, DeviceGetRowRemapperHistogram, reading->card->handle, &banks))
        PB_SET(readings, banks_without_spare_rows, banks.none);
}

static void read_ecc_mode(struct nvml_reading *reading, Pb__Card *out)
{
    uint32_t now, pending;
    if (!READ(reading, DeviceGetEccMode, reading->card->handle, &now, &pending))
        return;
    PB_SET(out, ecc, now != 0);
    out->has_ecc_after_reset = !now != !pending;
    out->ecc_after_reset = out->has_ecc_after_reset && pending;
}

void nvml_read_settings(struct nvml_reading *reading, Pb__GpuLoad *load)
{
    struct nvml_card *card = reading->card;
    if (reading->links_due)
        read_pcie(reading, &card->readings);
    if (reading->survey_due) {
        read_memory_history(reading, &card->readings);
        read_ecc_mode(reading, card->device->card);
    }
    load->readings = &card->readings;
}
