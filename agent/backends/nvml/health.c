/* Reads a card's health: its errors, the driver's recovery action, its fabric and compute mode. */
#include "backends/nvml/reader.h"

#include "wire/load.h"

#include <stdio.h>

enum {
    FIELD_REMAPPED_CORRECTED = 142,
    FIELD_REMAPPED_UNCORRECTED = 143,
    FIELD_REMAP_PENDING = 144,
    FIELD_REMAP_FAILED = 145,
    FIELD_RECOVERY_ACTION = 230,
    ECC_CORRECTED = 0,
    ECC_UNCORRECTED = 1,
    ECC_SINCE_LOAD = 0,
    FABRIC_NOT_STARTED = 1,
    FABRIC_IN_PROGRESS = 2,
    FABRIC_COMPLETED = 3,
    FABRIC_UNHEALTHY = 2,
    ROUNDS_PER_MEMORY_CHECK = 10, /* These calls go to the card's firmware. */
    /* The number of rounds it takes to declare a card unreadable, or readable again. */
    ROUNDS_TO_SWITCH_STATE = 3,
};

static void read_throttles(struct nvml_reading *reading, Pb__Health *health)
{
    /* In the order of NVML's bits, without the first, which only means that the GPU is idle. */
    static const Pb__Throttle throttles[] = {
        PB__THROTTLE__THROTTLE_CLOCK_SETTING,     PB__THROTTLE__THROTTLE_POWER_CAP,
        PB__THROTTLE__THROTTLE_HARDWARE_SLOWDOWN, PB__THROTTLE__THROTTLE_SYNC_BOOST,
        PB__THROTTLE__THROTTLE_SOFTWARE_THERMAL,  PB__THROTTLE__THROTTLE_HARDWARE_THERMAL,
        PB__THROTTLE__THROTTLE_POWER_BRAKE,       PB__THROTTLE__THROTTLE_DISPLAY,
    };
    struct nvml_device *handle = reading->card->handle;
    uint64_t bits;
    if (!READ(reading, DeviceGetCurrentClocksEventReasons, handle, &bits) &&
        !READ(reading, DeviceGetCurrentClocksThrottleReasons, handle, &bits))
        return;
    for (size_t i = 0; i < ARRAY_LEN(throttles); i++)
        if (bits >> (i + 1) & 1)
            PB_ADD(reading->arena, health, throttles, throttles[i]);
    PB_SET(health, throttled, health->n_throttles > 0);
}

static void read_errors(struct nvml_reading *reading, Pb__Health *health)
{
    struct nvml_device *handle = reading->card->handle;
    uint64_t errors;
    if (READ(reading, DeviceGetTotalEccErrors, handle, ECC_CORRECTED, ECC_SINCE_LOAD, &errors) &&
        errors <= INT64_MAX)
        PB_SET(health, corrected_errors, errors);
    if (READ_VITAL(reading, "ECC errors",
                   READ(reading, DeviceGetTotalEccErrors, handle, ECC_UNCORRECTED, ECC_SINCE_LOAD,
                        &errors)) &&
        errors <= INT64_MAX)
        PB_SET(health, uncorrected_errors, errors);

    uint32_t corrected, uncorrected, pending, failed;
    bool remaps = READ_VITAL(
        reading, "remapped rows",
        READ(reading, DeviceGetRemappedRows, handle, &corrected, &uncorrected, &pending, &failed));
    /* DeviceGetRemappedRows is not supported in MIG mode or before Ampere, so fall back to
     * fields. */
    if (remaps || nvml_read_field(reading, FIELD_REMAPPED_CORRECTED, &corrected))
        PB_SET(health, rows_remapped_corrected, corrected);
    if (remaps || nvml_read_field(reading, FIELD_REMAPPED_UNCORRECTED, &uncorrected))
        PB_SET(health, rows_remapped_uncorrected, uncorrected);
    if (remaps || nvml_read_field(reading, FIELD_REMAP_FAILED, &failed))
        PB_SET(health, repair_failed, failed != 0);
    if (remaps || nvml_read_field(reading, FIELD_REMAP_PENDING, &pending) ||
        READ(reading, DeviceGetRetiredPagesPendingStatus, handle, &pending))
        PB_SET(health, repair_pending, pending != 0);
}

static void check_memory(struct nvml_reading *reading)
{
    struct nvml_card *card = reading->card;
    struct nvml_sram sram = {.version = NVML_SRAM_V1};
    struct nvml_unrepairable dram = {.version = NVML_UNREPAIRABLE_V1};
    struct nvml_repairs repairs = {.version = NVML_REPAIRS_V1};
    reading->error = 0;
    bool has_sram = READ(reading, DeviceGetSramEccErrorStatus, card->handle, &sram);
    bool has_dram = READ(reading, DeviceGetUnrepairableMemoryFlag_v1, card->handle, &dram);
    if (has_sram && (sram.lifetime_parity | sram.lifetime_double_bit) <= UINT32_MAX)
        PB_SET(&card->readings, sram_uncorrected_errors,
               sram.lifetime_parity + sram.lifetime_double_bit);
    card->memory_unrepairable =
        (has_sram && sram.threshold_exceeded) || (has_dram && dram.unrepairable);
    card->memory_checked = card->memory_unrepairable || ((has_sram || has_dram) && !reading->error);
    card->repair_pending = READ(reading, DeviceGetRepairStatus, card->handle, &repairs) &&
                           (repairs.channel_pending || repairs.tpc_pending);
}

static void read_recovery_action(struct nvml_reading *reading, Pb__Health *health)
{
    /* In the order of NVML's numbers. `resets` is true for an action that follows a hardware
     * fault. */
    static const struct {
        Pb__Recovery action;
        bool resets;
    } actions[] = {
        {PB__RECOVERY__RECOVERY_UNSPECIFIED, false},
        {PB__RECOVERY__RECOVERY_RESET, true},
        {PB__RECOVERY__RECOVERY_REBOOT, true},
        {PB__RECOVERY__RECOVERY_DRAIN_PEER_TRAFFIC, false},
        {PB__RECOVERY__RECOVERY_DRAIN_AND_RESET, true},
        {PB__RECOVERY__RECOVERY_RECOVER_IMEX_DOMAIN, false},
        {PB__RECOVERY__RECOVERY_RESET, true}, /* A reset of the GPU's bus. */
        {PB__RECOVERY__RECOVERY_REBOOT, true},
    };
    uint32_t number;
    if (!READ_VITAL(reading, "recovery action",
                    nvml_read_field(reading, FIELD_RECOVERY_ACTION, &number)))
        return;
    bool known = number < ARRAY_LEN(actions);
    if (number)
        PB_SET(health, recovery, known ? actions[number].action : PB__RECOVERY__RECOVERY_OTHER);
    PB_SET(health, reset_required, known && actions[number].resets);
}

static bool call_fabric(struct nvml_reading *reading, struct nvml_fabric_versioned *info)
{
    static const uint32_t versions[] = {NVML_FABRIC_V3, NVML_FABRIC_V2};
    for (size_t i = 0; i < ARRAY_LEN(versions); i++) {
        *info = (struct nvml_fabric_versioned){.version = versions[i]};
        if (READ(reading, DeviceGetGpuFabricInfoV, reading->card->handle, info))
            return true;
    }
    return READ(reading, DeviceGetGpuFabricInfo, reading->card->handle, &info->fabric);
}

/* A board whose NVLinks stay inside the node gives a cluster of all zeros. */
static void note_clique(struct nvml_card *card, const struct nvml_fabric *fabric)
{
    char *at = card->fabric_cluster;
    bool joined = false;
    for (size_t i = 0; i < sizeof(fabric->cluster_uuid); i++) {
        bool dash = i >= 4 && i <= 10 && i % 2 == 0;
        at += snprintf(at, sizeof("-00"), "%s%02x", dash ? "-" : "", fabric->cluster_uuid[i]);
        joined = joined || fabric->cluster_uuid[i];
    }
    joined = joined && fabric->state == FABRIC_COMPLETED && fabric->status == NVML_OK;
    Pb__Card *shown = card->device->card;
    shown->fabric_cluster = joined ? card->fabric_cluster : NULL;
    shown->has_fabric_clique = joined;
    shown->fabric_clique = joined ? fabric->clique : 0;
}

/* Until the card has joined its NVLink fabric, CUDA fails with error 802. */
static void read_fabric(struct nvml_reading *reading, Pb__GpuLoad *load)
{
    char *trouble = reading->card->fabric_trouble;
    const size_t size = sizeof(reading->card->fabric_trouble);
    struct nvml_fabric_versioned info;
    if (READ_VITAL(reading, "fabric state", call_fabric(reading, &info))) {
        uint8_t state = info.fabric.state;
        note_clique(reading->card, &info.fabric);
        if (state == FABRIC_NOT_STARTED || state == FABRIC_IN_PROGRESS)
            snprintf(trouble, size, "its NVLink fabric has not %s",
                     state == FABRIC_NOT_STARTED ? "started" : "finished starting");
        else if (state > FABRIC_COMPLETED)
            snprintf(trouble, size, "its NVLink fabric is in the unknown state %u", state);
        else if (state && info.fabric.status != NVML_OK)
            snprintf(trouble, size, "it failed to join its NVLink fabric (error %d)",
                     info.fabric.status);
        else if (state && info.health_summary == FABRIC_UNHEALTHY)
            snprintf(trouble, size, "its NVLink fabric is unhealthy");
        else
            *trouble = '\0';
    }
    if (*trouble)
        load_set_unusable(load, trouble, "start nvidia-fabricmanager, or see its log");
}

static void read_compute_mode(struct nvml_reading *reading, Pb__GpuLoad *load)
{
    /* In the order of NVML's numbers. The second is the retired "one thread" mode. */
    static const Pb__ComputeMode modes[] = {
        PB__COMPUTE_MODE__COMPUTE_MODE_DEFAULT, PB__COMPUTE_MODE__COMPUTE_MODE_EXCLUSIVE,
        PB__COMPUTE_MODE__COMPUTE_MODE_PROHIBITED, PB__COMPUTE_MODE__COMPUTE_MODE_EXCLUSIVE};
    struct nvml_card *card = reading->card;
    uint32_t number;
    if (READ_VITAL(reading, "compute mode",
                   READ(reading, DeviceGetComputeMode, card->handle, &number)))
        card->compute_mode =
            number < ARRAY_LEN(modes) ? modes[number] : PB__COMPUTE_MODE__COMPUTE_MODE_PROHIBITED;
    if (card->compute_mode)
        PB_SET(load, compute_mode, card->compute_mode);
    if (card->compute_mode == PB__COMPUTE_MODE__COMPUTE_MODE_PROHIBITED)
        load_set_unusable(load, "its compute mode is prohibited",
                          "run `nvidia-smi -c DEFAULT -i GPU` on the node");
}

void nvml_read_health(struct nvml_reading *reading, Pb__GpuLoad *load)
{
    struct nvml_card *card = reading->card;
    Pb__Health *health = load->health = PB_NEW(reading->arena, health);
    read_throttles(reading, health);
    read_errors(reading, health);
    if (!card->rounds_until_memory_check--) {
        card->rounds_until_memory_check = ROUNDS_PER_MEMORY_CHECK - 1;
        check_memory(reading);
    }
    if (card->memory_checked)
        PB_SET(health, memory_unrepairable, card->memory_unrepairable);
    if (card->repair_pending)
        PB_SET(health, repair_pending, true);
    read_recovery_action(reading, health);
    read_fabric(reading, load);
    read_compute_mode(reading, load);
}

const char *nvml_finish_reading(const struct nvml_reading *reading)
{
    struct nvml_card *card = reading->card;
    bool failed = reading->failures.count > 0;
    /* A card that fails its very first round is unreadable at once, so that a restart cannot make
     * it look healthy. */
    if (!card->has_been_read)
        card->credit = failed ? 0 : ROUNDS_TO_SWITCH_STATE;
    else if (failed)
        card->credit -= card->credit > 0;
    else
        card->credit += card->credit < ROUNDS_TO_SWITCH_STATE;
    card->has_been_read = true;

    if (!card->credit)
        snprintf(card->failure, sizeof(card->failure), "NVML cannot read its %s",
                 strings_join(reading->arena, reading->failures, ", "));
    else if (card->credit == ROUNDS_TO_SWITCH_STATE)
        *card->failure = '\0';
    return *card->failure ? card->failure : NULL;
}
