/* A stand-in for libnvidia-ml.so.1 that answers from a script. It writes results at the byte
 * offsets that NVIDIA documents and shares no declaration with the agent, so it checks the agent's.
 */
#include "script.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    INVALID = 2,
    NOT_FOUND = 6,
    TOO_SMALL = 7,
    TIMEOUT = 10,
    BAD_VERSION = 25,
};

static uint32_t get32(const void *base, size_t offset)
{
    uint32_t value;
    memcpy(&value, (const char *)base + offset, sizeof(value));
    return value;
}

static void put32(void *base, size_t offset, uint64_t wide)
{
    uint32_t value = (uint32_t)wide;
    memcpy((char *)base + offset, &value, sizeof(value));
}

static void put64(void *base, size_t offset, uint64_t value)
{
    memcpy((char *)base + offset, &value, sizeof(value));
}

/* Declares `a`, or returns the failure. */
#define ASK(device, choice)                                                                        \
    const struct answer *a = script_ask(device, __func__ + strlen("nvml"), choice);                \
    if (a->status)                                                                                 \
    return a->status

#define GIVES_TEXT(name)                                                                           \
    int name(void *device, char *out, uint32_t size)                                               \
    {                                                                                              \
        ASK(device, -1);                                                                           \
        return (uint32_t)snprintf(out, size, "%s", a->text) < size ? 0 : TOO_SMALL;                \
    }

#define GIVES_ONE(name, put)                                                                       \
    int name(void *device, void *out)                                                              \
    {                                                                                              \
        ASK(device, -1);                                                                           \
        put(out, 0, a->words[0]);                                                                  \
        return 0;                                                                                  \
    }

#define GIVES_TWO(name)                                                                            \
    int name(void *device, uint32_t *first, uint32_t *second)                                      \
    {                                                                                              \
        ASK(device, -1);                                                                           \
        *first = (uint32_t)a->words[0];                                                            \
        *second = a->count > 1 ? (uint32_t)a->words[1] : 0;                                        \
        return 0;                                                                                  \
    }

#define GIVES_CHOSEN(name)                                                                         \
    int name(void *device, uint32_t choice, uint32_t *out)                                         \
    {                                                                                              \
        ASK(device, choice);                                                                       \
        *out = (uint32_t)a->words[0];                                                              \
        return 0;                                                                                  \
    }

/* The words are the size of a record, then pid, bytes, gi and ci for each. */
static int give_processes(const struct answer *a, uint32_t *count, char *out)
{
    uint32_t capacity = *count;
    *count = (uint32_t)((a->count - 1) / 4);
    if (*count > capacity)
        return TOO_SMALL;
    memset(out, 0, *count * a->words[0]);
    for (const uint64_t *word = a->words + 1; word < a->words + a->count;
         word += 4, out += a->words[0]) {
        put32(out, 0, word[0]);
        put64(out, 8, word[1]);
        put32(out, 16, word[2]);
        put32(out, 20, word[3]);
    }
    return 0;
}

#define GIVES_PROCESSES(name)                                                                      \
    int name(void *device, uint32_t *count, void *out)                                             \
    {                                                                                              \
        ASK(device, -1);                                                                           \
        return give_processes(a, count, out);                                                      \
    }

GIVES_TEXT(nvmlDeviceGetName)
GIVES_TEXT(nvmlDeviceGetUUID)
GIVES_TEXT(nvmlDeviceGetSerial)
GIVES_TEXT(nvmlDeviceGetVbiosVersion)
GIVES_TEXT(nvmlDeviceGetInforomImageVersion)
GIVES_ONE(nvmlDeviceGetPowerManagementDefaultLimit, put32)
GIVES_ONE(nvmlDeviceGetMaxPcieLinkWidth, put32)
GIVES_ONE(nvmlDeviceGetMaxPcieLinkGeneration, put32)
GIVES_ONE(nvmlDeviceGetGpuMaxPcieLinkGeneration, put32)
GIVES_ONE(nvmlDeviceGetCurrPcieLinkWidth, put32)
GIVES_ONE(nvmlDeviceGetCurrPcieLinkGeneration, put32)
GIVES_ONE(nvmlDeviceGetPcieReplayCounter, put32)
GIVES_ONE(nvmlDeviceGetMinorNumber, put32)
GIVES_ONE(nvmlDeviceGetComputeMode, put32)
GIVES_ONE(nvmlDeviceGetNumaNodeId, put32)
GIVES_ONE(nvmlDeviceGetPowerUsage, put32)
GIVES_ONE(nvmlDeviceGetEnforcedPowerLimit, put32)
GIVES_ONE(nvmlDeviceGetRetiredPagesPendingStatus, put32)
GIVES_ONE(nvmlDeviceGetMaxMigDeviceCount, put32)
GIVES_ONE(nvmlDeviceGetGpuInstanceId, put32)
GIVES_ONE(nvmlDeviceGetComputeInstanceId, put32)
GIVES_ONE(nvmlDeviceGetTotalEnergyConsumption, put64)
GIVES_ONE(nvmlDeviceGetCurrentClocksEventReasons, put64)
GIVES_TWO(nvmlDeviceGetCudaComputeCapability)
GIVES_TWO(nvmlDeviceGetEncoderUtilization)
GIVES_TWO(nvmlDeviceGetDecoderUtilization)
GIVES_TWO(nvmlDeviceGetJpgUtilization)
GIVES_TWO(nvmlDeviceGetOfaUtilization)
GIVES_TWO(nvmlDeviceGetMigMode)
GIVES_TWO(nvmlDeviceGetEccMode)
GIVES_CHOSEN(nvmlDeviceGetTemperature)
GIVES_CHOSEN(nvmlDeviceGetTemperatureThreshold)
GIVES_CHOSEN(nvmlDeviceGetClockInfo)
GIVES_CHOSEN(nvmlDeviceGetNvLinkState)
GIVES_CHOSEN(nvmlDeviceGetNvLinkRemoteDeviceType)
GIVES_PROCESSES(nvmlDeviceGetComputeRunningProcesses_v2)
GIVES_PROCESSES(nvmlDeviceGetComputeRunningProcesses_v3)
GIVES_PROCESSES(nvmlDeviceGetGraphicsRunningProcesses_v2)
GIVES_PROCESSES(nvmlDeviceGetMPSComputeRunningProcesses_v2)

int nvmlInit_v2(void)
{
    ASK(NULL, -1);
    script_log("init");
    return 0;
}

int nvmlShutdown(void)
{
    script_log("shutdown");
    return 0;
}

int nvmlSystemGetDriverVersion(char *out, uint32_t size)
{
    ASK(NULL, -1);
    snprintf(out, size, "%s", a->text);
    return 0;
}

int nvmlDeviceGetCount_v2(uint32_t *count)
{
    ASK(NULL, -1);
    *count = (uint32_t)a->words[0];
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(uint32_t index, void **out)
{
    ASK(script_handle(index, -1), -1);
    *out = script_handle(index, -1);
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(void *device, uint32_t slot, void **out)
{
    *out = script_handle(script_index(device), (int)slot);
    return script_ask(*out, "DeviceGetGpuInstanceId", -1)->status ? NOT_FOUND : 0;
}

static int give_pci(const struct answer *a, char *out)
{
    memset(out, 0, 68);
    snprintf(out + 36, 32, "%s", a->text);
    return 0;
}

int nvmlDeviceGetPciInfo_v3(void *device, void *out)
{
    ASK(device, -1);
    return give_pci(a, out);
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(void *device, uint32_t link, void *out)
{
    ASK(device, link);
    return give_pci(a, out);
}

/* total, reserved, used */
int nvmlDeviceGetMemoryInfo_v2(void *device, void *out)
{
    ASK(device, -1);
    if (get32(out, 0) != 0x02000028)
        return BAD_VERSION;
    put64(out, 8, a->words[0]);
    put64(out, 16, a->words[1]);
    put64(out, 24, a->words[0] - a->words[1] - a->words[2]);
    put64(out, 32, a->words[2]);
    return 0;
}

/* total, used */
int nvmlDeviceGetMemoryInfo(void *device, void *out)
{
    ASK(device, -1);
    put64(out, 0, a->words[0]);
    put64(out, 8, a->words[0] - a->words[1]);
    put64(out, 16, a->words[1]);
    return 0;
}

int nvmlDeviceGetUtilizationRates(void *device, void *out)
{
    ASK(device, -1);
    put32(out, 0, a->words[0]);
    put32(out, 4, a->words[1]);
    return 0;
}

int nvmlDeviceGetTemperatureV(void *device, void *out)
{
    ASK(device, -1);
    put32(out, 8, a->words[0]);
    return get32(out, 0) == 0x0100000c ? 0 : BAD_VERSION;
}

int nvmlDeviceGetTotalEccErrors(void *device, uint32_t kind, uint32_t span, void *out)
{
    ASK(device, kind);
    put64(out, 0, a->words[0]);
    return span == 0 ? 0 : INVALID;
}

int nvmlDeviceGetRemappedRows(void *device, void *corrected, void *uncorrected, void *pending,
                              void *failed)
{
    ASK(device, -1);
    void *outs[] = {corrected, uncorrected, pending, failed};
    for (size_t i = 0; i < 4; i++)
        put32(outs[i], 0, a->words[i]);
    return 0;
}

int nvmlDeviceGetGspFirmwareVersion(void *device, char *out)
{
    ASK(device, -1);
    snprintf(out, 64, "%s", a->text);
    return 0;
}

/* The banks with all, most, some, few and none of their spare rows. */
int nvmlDeviceGetRowRemapperHistogram(void *device, void *out)
{
    ASK(device, -1);
    for (size_t i = 0; i < 5; i++)
        put32(out, 4 * i, a->words[i]);
    return 0;
}

/* state, status, and for version 3 the health summary, the clique and each byte of the cluster */
int nvmlDeviceGetGpuFabricInfoV(void *device, char *out)
{
    ASK(device, -1);
    if (get32(out, 0) != (a->count > 2 ? 0x03000028 : 0x02000024))
        return BAD_VERSION;
    put32(out, 20, a->words[1]);
    out[28] = (char)a->words[0];
    if (a->count > 2)
        out[36] = (char)a->words[2];
    if (a->count > 4) {
        put32(out, 24, a->words[3]);
        memset(out + 4, (int)a->words[4], 16);
    }
    return 0;
}

/* state, status */
int nvmlDeviceGetGpuFabricInfo(void *device, char *out)
{
    ASK(device, -1);
    put32(out, 16, a->words[1]);
    out[24] = (char)a->words[0];
    return 0;
}

#define GIVES_FLAG(name, version, offset)                                                          \
    int name(void *device, void *out)                                                              \
    {                                                                                              \
        ASK(device, -1);                                                                           \
        put32(out, offset, a->words[0]);                                                           \
        return get32(out, 0) == (version) ? 0 : BAD_VERSION;                                       \
    }

GIVES_FLAG(nvmlDeviceGetUnrepairableMemoryFlag_v1, 0x01000008, 4)
GIVES_FLAG(nvmlDeviceGetRepairStatus, 0x0100000c, 4)

/* threshold exceeded, and perhaps the lifetime's parity and double-bit errors */
int nvmlDeviceGetSramEccErrorStatus(void *device, void *out)
{
    ASK(device, -1);
    put64(out, 8, a->count > 2 ? a->words[1] : 0);
    put64(out, 16, a->count > 2 ? a->words[2] : 0);
    put32(out, 96, a->words[0]);
    return get32(out, 0) == 0x01000068 ? 0 : BAD_VERSION;
}

/* A field has one word for each link that it is counted on, and a scope of all ones sums them. */
int nvmlDeviceGetFieldValues(void *device, int count, char *fields)
{
    for (; count-- > 0; fields += 40) {
        const struct answer *a = script_ask(device, "DeviceGetFieldValues", get32(fields, 0));
        uint32_t scope = get32(fields, 4);
        uint64_t value = 0;
        for (size_t i = 0; i < a->count; i++)
            value += scope == UINT32_MAX || scope == i ? a->words[i] : 0;
        put32(fields, 24, value > UINT32_MAX ? 3 : 1);
        put32(fields, 28, (uint64_t)a->status);
        put64(fields, 32, value > UINT32_MAX ? value : value | UINT64_C(0xdead) << 32);
    }
    return 0;
}

/* gi slices, ci slices, MiB */
int nvmlDeviceGetAttributes_v2(void *device, void *out)
{
    ASK(device, -1);
    put32(out, 24, a->words[0]);
    put32(out, 28, a->words[1]);
    put64(out, 32, a->words[2]);
    return 0;
}

/* pid, time, sm for each sample */
int nvmlDeviceGetProcessUtilization(void *device, char *out, uint32_t *count, uint64_t since_us)
{
    (void)since_us;
    ASK(device, -1);
    if (a->count / 3 > *count)
        return TOO_SMALL;
    *count = (uint32_t)(a->count / 3);
    for (const uint64_t *word = a->words; word < a->words + a->count; word += 3, out += 32) {
        put32(out, 0, word[0]);
        put64(out, 8, word[1]);
        put32(out, 16, word[2]);
    }
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **out)
{
    char *rest;
    unsigned long domain = strtoul(address, &rest, 16);
    uint64_t count = script_ask(NULL, "DeviceGetCount_v2", -1)->words[0];
    for (unsigned index = 0; index < count; index++) {
        *out = script_handle(index, -1);
        const struct answer *a = script_ask(*out, "DeviceGetPciInfo_v3", -1);
        char *other;
        if (!a->status && strtoul(a->text, &other, 16) == domain && strcasecmp(other, rest) == 0)
            return 0;
    }
    return NOT_FOUND;
}

static int give_list(const struct answer *a, uint32_t *count, uint32_t *out)
{
    uint32_t capacity = *count;
    *count = (uint32_t)a->count;
    for (size_t i = 0; i < a->count && i < capacity; i++)
        out[i] = (uint32_t)a->words[i];
    return *count > capacity ? TOO_SMALL : 0;
}

int nvmlDeviceGetSupportedMemoryClocks(void *device, uint32_t *count, uint32_t *out)
{
    ASK(device, -1);
    return give_list(a, count, out);
}

int nvmlDeviceGetSupportedGraphicsClocks(void *device, uint32_t memory_mhz, uint32_t *count,
                                         uint32_t *out)
{
    ASK(device, memory_mhz);
    return give_list(a, count, out);
}

#define LOCKS(set, reset, setting)                                                                 \
    int set(void *device, uint32_t lowest, uint32_t highest)                                       \
    {                                                                                              \
        ASK(device, -1);                                                                           \
        script_put(device, setting, lowest, highest);                                              \
        return 0;                                                                                  \
    }                                                                                              \
    int reset(void *device)                                                                        \
    {                                                                                              \
        ASK(device, -1);                                                                           \
        script_put(device, setting, 0, 0);                                                         \
        return 0;                                                                                  \
    }

LOCKS(nvmlDeviceSetGpuLockedClocks, nvmlDeviceResetGpuLockedClocks, "graphics")
LOCKS(nvmlDeviceSetMemoryLockedClocks, nvmlDeviceResetMemoryLockedClocks, "memory")

int nvmlDeviceGetApplicationsClock(void *device, uint32_t type, uint32_t *out)
{
    ASK(device, -1);
    uint32_t mhz[2];
    if ((type != 0 && type != 2) || !script_get(device, "application", mhz))
        return INVALID;
    *out = mhz[type == 0];
    return 0;
}

int nvmlDeviceSetApplicationsClocks(void *device, uint32_t memory_mhz, uint32_t graphics_mhz)
{
    ASK(device, -1);
    a = script_ask(device, "DeviceGetSupportedGraphicsClocks", memory_mhz);
    for (size_t i = 0; i < a->count; i++) {
        if (a->words[i] == graphics_mhz) {
            script_put(device, "application", memory_mhz, graphics_mhz);
            return 0;
        }
    }
    return INVALID;
}

static uint64_t registered; /* A bit for each GPU. */
static size_t events_given;

/* "- EventSetWait_v2" has index, xid and gi for each event so far. A new set gets none of the past.
 */
int nvmlEventSetCreate(void **set)
{
    events_given = script_ask(NULL, "EventSetWait_v2", -1)->count / 3;
    *set = &registered;
    return 0;
}

int nvmlDeviceRegisterEvents(void *device, uint64_t types, uint64_t *set)
{
    *set |= (uint64_t)(types == 0x8) << script_index(device);
    return 0;
}

int nvmlEventSetWait_v2(const uint64_t *set, void *out, uint32_t timeout_ms)
{
    (void)timeout_ms;
    ASK(NULL, -1);
    const uint64_t *word = a->words + 3 * events_given;
    for (; events_given < a->count / 3 && !(*set >> word[0] & 1); word += 3)
        events_given++;
    if (events_given >= a->count / 3)
        return TIMEOUT;
    events_given++;
    put64(out, 0, (uintptr_t)script_handle((unsigned)word[0], -1));
    put64(out, 8, 0x8);
    put64(out, 16, word[1]);
    put32(out, 24, word[2]);
    return 0;
}

struct gpm_sample {
    void *device;
    long gpu_instance;
    unsigned number;
};

int nvmlGpmQueryDeviceSupport(void *device, void *out)
{
    ASK(device, -1);
    put32(out, 4, a->words[0]);
    return get32(out, 0) == 1 ? 0 : BAD_VERSION;
}

int nvmlGpmSampleAlloc(struct gpm_sample **sample)
{
    *sample = calloc(1, sizeof(**sample));
    return 0;
}

int nvmlGpmSampleFree(struct gpm_sample *sample)
{
    free(sample);
    return 0;
}

int nvmlGpmMigSampleGet(void *device, uint32_t gpu_instance, struct gpm_sample *sample)
{
    static unsigned taken;
    *sample = (struct gpm_sample){device, (int32_t)gpu_instance, ++taken};
    return 0;
}

int nvmlGpmSampleGet(void *device, struct gpm_sample *sample)
{
    return nvmlGpmMigSampleGet(device, UINT32_MAX, sample);
}

/* The values of the metrics 1 to 5, with ":GI" for a GPU instance. */
int nvmlGpmMetricsGet(char *query)
{
    struct gpm_sample *samples[2];
    memcpy(samples, query + 8, sizeof(samples));
    if (get32(query, 0) != 1 || !samples[0]->number || samples[0]->number >= samples[1]->number)
        return INVALID;
    ASK(samples[1]->device, samples[1]->gpu_instance);
    for (size_t i = 0; i < get32(query, 4); i++) {
        char *metric = query + 24 + 40 * i;
        double value = (double)a->words[get32(metric, 0) - 1];
        put32(metric, 4, 0);
        memcpy(metric + 8, &value, sizeof(value));
    }
    return 0;
}
