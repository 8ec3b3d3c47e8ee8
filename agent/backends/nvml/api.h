/* The part of NVIDIA's management library that we use, declared from its documented interface so
 * that no SDK is needed to build. */
#pragma once
#include "base/error.h"

enum nvml_status {
    NVML_OK = 0,
    NVML_INVALID = 2,
    NVML_NOT_SUPPORTED = 3,
    NVML_NO_PERMISSION = 4,
    NVML_NOT_FOUND = 6,
    NVML_TOO_SMALL = 7,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_NO_FUNCTION = 13,
    NVML_GPU_LOST = 15,
    NVML_RESET_REQUIRED = 16,
    NVML_BLOCKED = 17,
    NVML_MISMATCH = 18,
    NVML_NO_DATA = 21,
    NVML_BAD_VERSION = 25,
    NVML_DEPRECATED = 26,
};

/* Returns whether a status is a real failure, and not just an unsupported or missing value. */
static inline bool nvml_broke(int status)
{
    return status != NVML_OK && status != NVML_INVALID && status != NVML_NOT_SUPPORTED &&
           status != NVML_NO_PERMISSION && status != NVML_NOT_FOUND && status != NVML_NO_FUNCTION &&
           status != NVML_NO_DATA && status != NVML_BAD_VERSION && status != NVML_DEPRECATED;
}

#define NVML_MAX_CARDS 128 /* Our own limit. */
#define NVML_NO_INSTANCE UINT32_MAX
#define NVML_TEXT_BYTES 96
#define NVML_EVENT_XID 0x8

struct nvml_device; /* These three are opaque handles. */
struct nvml_event_set;
struct nvml_gpm_sample;

struct nvml_pci {
    char legacy_id[16];
    uint32_t domain, bus, device, ids, subsystem;
    char bus_id[32];
};

struct nvml_memory {
    uint64_t total, free, used; /* `used` includes what the driver reserves. */
};

#define NVML_MEMORY_V2 0x02000028
struct nvml_memory_v2 {
    uint32_t version;
    uint64_t total, reserved, free, used;
};

struct nvml_utilization {
    uint32_t gpu, memory;
};

#define NVML_TEMPERATURE_V1 0x0100000c
struct nvml_temperature {
    uint32_t version, sensor;
    int32_t celsius;
};

struct nvml_process {
    uint32_t pid;
    uint64_t memory_bytes; /* All ones if unknown. */
    uint32_t gpu_instance, compute_instance;
};

struct nvml_process_load {
    uint32_t pid;
    uint64_t time_us;
    uint32_t sm, memory, encoder, decoder;
};

struct nvml_attributes {
    uint32_t engine_counts[6], gpu_slices, compute_slices;
    uint64_t memory_mib;
};

struct nvml_event {
    struct nvml_device *device;
    uint64_t type, data;
    uint32_t gpu_instance, compute_instance;
};

struct nvml_field {
    uint32_t id, scope;
    int64_t time_us, latency_us;
    uint32_t type, status;
    union {
        double real;     /* Type 0. */
        uint32_t narrow; /* Types 1 and 5. */
        uint64_t wide;   /* Types 2 to 4. */
    };
};

/* The first version of the call takes this alone. */
struct nvml_fabric {
    uint8_t cluster_uuid[16];
    int32_t status;
    uint32_t clique;
    uint8_t state;
};

#define NVML_FABRIC_V2 0x02000024
#define NVML_FABRIC_V3 0x03000028

struct nvml_fabric_versioned {
    uint32_t version;
    struct nvml_fabric fabric;
    uint32_t health_mask;
    uint8_t health_summary; /* Only in version 3. */
};

#define NVML_SRAM_V1 0x01000068

struct nvml_sram {
    uint32_t version;
    uint64_t lifetime_parity, lifetime_double_bit, other_counts[9];
    uint32_t threshold_exceeded;
};

#define NVML_UNREPAIRABLE_V1 0x01000008

struct nvml_unrepairable {
    uint32_t version, unrepairable;
};

#define NVML_REPAIRS_V1 0x0100000c

struct nvml_repairs {
    uint32_t version, channel_pending, tpc_pending;
};

/* How many of the memory's banks have all, most, some, few and none of their spare rows left. */
struct nvml_spare_rows {
    uint32_t all, high, partial, low, none;
};

struct nvml_gpm_support {
    uint32_t version, supported;
};

struct nvml_gpm_metric {
    uint32_t id, status;
    double value;
    char *names[3];
};

struct nvml_gpm_metrics {
    uint32_t version, count;
    struct nvml_gpm_sample *earlier, *later;
    struct nvml_gpm_metric metrics[1024]; /* The library's own array grows with each release. */
};

#ifdef __LP64__
_Static_assert(sizeof(struct nvml_pci) == 68 && sizeof(struct nvml_memory_v2) == 40 &&
                   sizeof(struct nvml_process) == 24 && sizeof(struct nvml_process_load) == 32 &&
                   sizeof(struct nvml_attributes) == 40 && sizeof(struct nvml_event) == 32 &&
                   sizeof(struct nvml_field) == 40 && sizeof(struct nvml_gpm_metric) == 40 &&
                   sizeof(struct nvml_fabric_versioned) == 40 && sizeof(struct nvml_sram) == 104,
               "NVML's layouts");
#endif

/* Each function's exported name without the leading "nvml", and its parameters. */
#define NVML_FUNCTIONS(X)                                                                          \
    X(Init_v2, void)                                                                               \
    X(Shutdown, void)                                                                              \
    X(SystemGetDriverVersion, char *, uint32_t)                                                    \
    X(DeviceGetCount_v2, uint32_t *)                                                               \
    X(DeviceGetHandleByIndex_v2, uint32_t, struct nvml_device **)                                  \
    X(DeviceGetPciInfo_v3, struct nvml_device *, struct nvml_pci *)                                \
    X(DeviceGetName, struct nvml_device *, char *, uint32_t)                                       \
    X(DeviceGetUUID, struct nvml_device *, char *, uint32_t)                                       \
    X(DeviceGetSerial, struct nvml_device *, char *, uint32_t)                                     \
    X(DeviceGetVbiosVersion, struct nvml_device *, char *, uint32_t)                               \
    X(DeviceGetMinorNumber, struct nvml_device *, uint32_t *)                                      \
    X(DeviceGetCudaComputeCapability, struct nvml_device *, int *, int *)                          \
    X(DeviceGetMemoryInfo, struct nvml_device *, struct nvml_memory *)                             \
    X(DeviceGetMemoryInfo_v2, struct nvml_device *, struct nvml_memory_v2 *)                       \
    X(DeviceGetUtilizationRates, struct nvml_device *, struct nvml_utilization *)                  \
    X(DeviceGetEncoderUtilization, struct nvml_device *, uint32_t *, uint32_t *)                   \
    X(DeviceGetDecoderUtilization, struct nvml_device *, uint32_t *, uint32_t *)                   \
    X(DeviceGetJpgUtilization, struct nvml_device *, uint32_t *, uint32_t *)                       \
    X(DeviceGetOfaUtilization, struct nvml_device *, uint32_t *, uint32_t *)                       \
    X(DeviceGetPowerUsage, struct nvml_device *, uint32_t *)                                       \
    X(DeviceGetEnforcedPowerLimit, struct nvml_device *, uint32_t *)                               \
    X(DeviceGetTotalEnergyConsumption, struct nvml_device *, uint64_t *)                           \
    X(DeviceGetTemperatureV, struct nvml_device *, struct nvml_temperature *)                      \
    X(DeviceGetTemperature, struct nvml_device *, uint32_t, uint32_t *)                            \
    X(DeviceGetClockInfo, struct nvml_device *, uint32_t, uint32_t *)                              \
    X(DeviceGetCurrentClocksEventReasons, struct nvml_device *, uint64_t *)                        \
    X(DeviceGetCurrentClocksThrottleReasons, struct nvml_device *, uint64_t *)                     \
    X(DeviceGetTotalEccErrors, struct nvml_device *, uint32_t, uint32_t, uint64_t *)               \
    X(DeviceGetRemappedRows, struct nvml_device *, uint32_t *, uint32_t *, uint32_t *, uint32_t *) \
    X(DeviceGetRetiredPagesPendingStatus, struct nvml_device *, uint32_t *)                        \
    X(DeviceGetSramEccErrorStatus, struct nvml_device *, struct nvml_sram *)                       \
    X(DeviceGetUnrepairableMemoryFlag_v1, struct nvml_device *, struct nvml_unrepairable *)        \
    X(DeviceGetRepairStatus, struct nvml_device *, struct nvml_repairs *)                          \
    X(DeviceGetPowerManagementDefaultLimit, struct nvml_device *, uint32_t *)                      \
    X(DeviceGetTemperatureThreshold, struct nvml_device *, uint32_t, uint32_t *)                   \
    X(DeviceGetEccMode, struct nvml_device *, uint32_t *, uint32_t *)                              \
    X(DeviceGetGspFirmwareVersion, struct nvml_device *, char *)                                   \
    X(DeviceGetInforomImageVersion, struct nvml_device *, char *, uint32_t)                        \
    X(DeviceGetRowRemapperHistogram, struct nvml_device *, struct nvml_spare_rows *)               \
    X(DeviceGetMaxPcieLinkWidth, struct nvml_device *, uint32_t *)                                 \
    X(DeviceGetMaxPcieLinkGeneration, struct nvml_device *, uint32_t *)                            \
    X(DeviceGetGpuMaxPcieLinkGeneration, struct nvml_device *, uint32_t *)                         \
    X(DeviceGetCurrPcieLinkWidth, struct nvml_device *, uint32_t *)                                \
    X(DeviceGetCurrPcieLinkGeneration, struct nvml_device *, uint32_t *)                           \
    X(DeviceGetPcieReplayCounter, struct nvml_device *, uint32_t *)                                \
    X(DeviceGetComputeMode, struct nvml_device *, uint32_t *)                                      \
    X(DeviceGetGpuFabricInfo, struct nvml_device *, struct nvml_fabric *)                          \
    X(DeviceGetGpuFabricInfoV, struct nvml_device *, struct nvml_fabric_versioned *)               \
    X(DeviceGetNumaNodeId, struct nvml_device *, uint32_t *)                                       \
    X(DeviceGetFieldValues, struct nvml_device *, int, struct nvml_field *)                        \
    X(DeviceGetComputeRunningProcesses_v2, struct nvml_device *, uint32_t *, void *)               \
    X(DeviceGetComputeRunningProcesses_v3, struct nvml_device *, uint32_t *, void *)               \
    X(DeviceGetGraphicsRunningProcesses_v2, struct nvml_device *, uint32_t *, void *)              \
    X(DeviceGetGraphicsRunningProcesses_v3, struct nvml_device *, uint32_t *, void *)              \
    X(DeviceGetMPSComputeRunningProcesses_v2, struct nvml_device *, uint32_t *, void *)            \
    X(DeviceGetMPSComputeRunningProcesses_v3, struct nvml_device *, uint32_t *, void *)            \
    X(DeviceGetProcessUtilization, struct nvml_device *, struct nvml_process_load *, uint32_t *,   \
      uint64_t)                                                                                    \
    X(DeviceGetMigMode, struct nvml_device *, uint32_t *, uint32_t *)                              \
    X(DeviceGetMaxMigDeviceCount, struct nvml_device *, uint32_t *)                                \
    X(DeviceGetMigDeviceHandleByIndex, struct nvml_device *, uint32_t, struct nvml_device **)      \
    X(DeviceGetGpuInstanceId, struct nvml_device *, uint32_t *)                                    \
    X(DeviceGetComputeInstanceId, struct nvml_device *, uint32_t *)                                \
    X(DeviceGetAttributes_v2, struct nvml_device *, struct nvml_attributes *)                      \
    X(DeviceGetNvLinkState, struct nvml_device *, uint32_t, uint32_t *)                            \
    X(DeviceGetNvLinkRemotePciInfo_v2, struct nvml_device *, uint32_t, struct nvml_pci *)          \
    X(DeviceGetNvLinkRemoteDeviceType, struct nvml_device *, uint32_t, uint32_t *)                 \
    X(DeviceGetHandleByPciBusId_v2, const char *, struct nvml_device **)                           \
    X(DeviceGetSupportedMemoryClocks, struct nvml_device *, uint32_t *, uint32_t *)                \
    X(DeviceGetSupportedGraphicsClocks, struct nvml_device *, uint32_t, uint32_t *, uint32_t *)    \
    X(DeviceSetGpuLockedClocks, struct nvml_device *, uint32_t, uint32_t)                          \
    X(DeviceResetGpuLockedClocks, struct nvml_device *)                                            \
    X(DeviceSetMemoryLockedClocks, struct nvml_device *, uint32_t, uint32_t)                       \
    X(DeviceResetMemoryLockedClocks, struct nvml_device *)                                         \
    X(DeviceGetApplicationsClock, struct nvml_device *, uint32_t, uint32_t *)                      \
    X(DeviceSetApplicationsClocks, struct nvml_device *, uint32_t, uint32_t)                       \
    X(EventSetCreate, struct nvml_event_set **)                                                    \
    X(EventSetFree, struct nvml_event_set *)                                                       \
    X(EventSetWait_v2, struct nvml_event_set *, struct nvml_event *, uint32_t)                     \
    X(DeviceRegisterEvents, struct nvml_device *, uint64_t, struct nvml_event_set *)               \
    X(GpmQueryDeviceSupport, struct nvml_device *, struct nvml_gpm_support *)                      \
    X(GpmSampleAlloc, struct nvml_gpm_sample **)                                                   \
    X(GpmSampleFree, struct nvml_gpm_sample *)                                                     \
    X(GpmSampleGet, struct nvml_device *, struct nvml_gpm_sample *)                                \
    X(GpmMigSampleGet, struct nvml_device *, uint32_t, struct nvml_gpm_sample *)                   \
    X(GpmMetricsGet, struct nvml_gpm_metrics *)

/* A function that this driver lacks is NULL. */
struct nvml {
#define MEMBER(name, ...) int (*(name))(__VA_ARGS__);
    NVML_FUNCTIONS(MEMBER)
#undef MEMBER
};

/* Calls a function that may be missing. */
#define NVML_CALL(nvml, name, ...) ((nvml)->name ? (nvml)->name(__VA_ARGS__) : NVML_NO_FUNCTION)

/* Loads the library, which is never unloaded, but does not initialise it. `libraries` is a name or
 * a path, or paths with ":" between them, of which the first that exists counts. Fails with
 * ERR_ABSENT. */
MUST_USE bool nvml_load(const char *libraries, struct nvml *out, struct error *err);
