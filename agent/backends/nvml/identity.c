/* Reads a GPU's identity: its names, supported clocks and MIG slices. */
#include "backends/nvml/reader.h"

#include "base/pci.h"
#include "base/text.h"
#include "gres_pb/clocks.h"
#include "wire/card.h"

#include <string.h>

enum {
    MAX_SLICES = 64,
    MAX_MEMORY_CLOCKS = 32,
    MAX_GRAPHICS_CLOCKS = 1024,
};

static char *read_text(struct nvml_reading *reading, struct arena *arena,
                       struct nvml_device *handle, const char *name,
                       int (*function)(struct nvml_device *, char *, uint32_t))
{
    char text[NVML_TEXT_BYTES + 1] = "";
    if (!function || !nvml_note_status(reading, name, function(handle, text, NVML_TEXT_BYTES)))
        return NULL;
    return text_clean_label(arena_strdup(arena, text));
}

#define READ_TEXT(reading, arena, handle, name)                                                    \
    read_text(reading, arena, handle, #name, (reading)->nvml->name)

char *nvml_format_address(struct arena *arena, const struct nvml_pci *pci)
{
    pci_address address;
    if (!pci_parse(arena_strndup(arena, pci->bus_id, sizeof(pci->bus_id)), &address))
        address =
            (pci_address)pci->domain << 16 | (pci->bus & 0xff) << 8 | (pci->device & 0x1f) << 3;
    return pci_format(arena, address);
}

Pb__Device *nvml_read_identity(struct nvml_reading *reading, uint32_t index)
{
    struct arena *arena = reading->card_arena;
    struct nvml_device *handle = reading->card->handle;
    struct nvml_pci pci = {0};
    if (!READ(reading, DeviceGetPciInfo_v3, handle, &pci)) {
        reading->lost = reading->lost || reading->error;
        return NULL;
    }

    Pb__Device *device = PB_NEW(arena, device);
    device->pci = nvml_format_address(arena, &pci);
    if (pci.ids >> 16)
        device->pci_id = arena_printf(arena, "%04x:%04x", pci.ids & 0xffff, pci.ids >> 16);
    PB_SET(device, vendor_index, index);
    device->model = READ_TEXT(reading, arena, handle, DeviceGetName);
    device->uuid = READ_TEXT(reading, arena, handle, DeviceGetUUID);
    device->serial = READ_TEXT(reading, arena, handle, DeviceGetSerial);
    device->firmware = READ_TEXT(reading, arena, handle, DeviceGetVbiosVersion);
    device->has_minor = READ(reading, DeviceGetMinorNumber, handle, &device->minor);

    uint32_t numa_node;
    if (READ(reading, DeviceGetNumaNodeId, handle, &numa_node) && numa_node <= INT32_MAX)
        PB_SET(device, memory_is_numa, true);

    int major, minor;
    if (READ(reading, DeviceGetCudaComputeCapability, handle, &major, &minor))
        device->compute_capability = arena_printf(arena, "%d.%d", major, minor);
    char version[NVML_TEXT_BYTES + 1] = "";
    if (READ(reading, SystemGetDriverVersion, version, NVML_TEXT_BYTES))
        device->driver_version = text_clean_label(arena_strdup(arena, version));

    device->card = PB_NEW(arena, card);
    char gsp[NVML_TEXT_BYTES + 1] = "";
    if (READ(reading, DeviceGetGspFirmwareVersion, handle, gsp))
        card_add_firmware(arena, device->card, "gsp", text_clean_label(arena_strdup(arena, gsp)));
    card_add_firmware(arena, device->card, "inforom",
                      READ_TEXT(reading, arena, handle, DeviceGetInforomImageVersion));
    nvml_read_fixed_limits(reading, device->card);
    return reading->lost ? NULL : device;
}

Pb__ClockTable *nvml_read_clock_table(struct nvml_reading *reading)
{
    struct arena *arena = reading->card_arena;
    struct nvml_device *handle = reading->card->handle;
    uint32_t mhz[MAX_GRAPHICS_CLOCKS], count = MAX_MEMORY_CLOCKS;
    if (!READ(reading, DeviceGetSupportedMemoryClocks, handle, &count, mhz) ||
        count > MAX_MEMORY_CLOCKS)
        return NULL;

    Pb__ClockTable *table = clock_table_new(arena, mhz, count);
    for (size_t i = 0; i < table->n_memory_mhz; i++) {
        count = MAX_GRAPHICS_CLOCKS;
        if (!READ(reading, DeviceGetSupportedGraphicsClocks, handle, table->memory_mhz[i], &count,
                  mhz) ||
            count > MAX_GRAPHICS_CLOCKS)
            return NULL;
        clock_table_add_graphics(arena, table, mhz, count);
    }
    return clock_table_finish(table);
}

/* Takes the profile from the end of a name such as "NVIDIA H100 80GB HBM3 MIG 3g.40gb", or else
 * builds it from the slice's attributes. */
static char *read_profile(struct nvml_reading *reading, struct nvml_device *handle)
{
    struct arena *arena = reading->arena;
    char *name = READ_TEXT(reading, arena, handle, DeviceGetName);
    char *mark = name ? strstr(name, "MIG ") : NULL;
    if (mark)
        return mark + strlen("MIG ");

    struct nvml_attributes attributes = {0};
    if (!READ(reading, DeviceGetAttributes_v2, handle, &attributes))
        return NULL;
    char *profile = arena_printf(arena, "%ug.%ugb", attributes.gpu_slices,
                                 (unsigned)((attributes.memory_mib + 1023) / 1024));
    if (attributes.compute_slices && attributes.compute_slices < attributes.gpu_slices)
        return arena_printf(arena, "%uc.%s", attributes.compute_slices, profile);
    return profile;
}

static bool list_slices(struct nvml_reading *reading, struct nvml_slice **slices, size_t *count)
{
    struct arena *arena = reading->arena;
    const struct nvml_card *card = reading->card;
    uint32_t enabled = 0, pending, slots = 0;
    int status = NVML_CALL(reading->nvml, DeviceGetMigMode, card->handle, &enabled, &pending);
    if (status == NVML_NO_PERMISSION)
        return true; /* MIG may be on, so the card must not be offered whole. */
    if (!nvml_note_status(reading, "DeviceGetMigMode", status) || !enabled)
        return false;

    READ(reading, DeviceGetMaxMigDeviceCount, card->handle, &slots);
    for (uint32_t slot = 0; slot < slots && slot < MAX_SLICES; slot++) {
        struct nvml_slice slice = {0};
        if (!READ(reading, DeviceGetMigDeviceHandleByIndex, card->handle, slot, &slice.handle) ||
            !READ(reading, DeviceGetGpuInstanceId, slice.handle, &slice.gpu_instance) ||
            !READ(reading, DeviceGetComputeInstanceId, slice.handle, &slice.compute_instance))
            continue;
        slice.device = arena_copy(arena, card->device, sizeof(*card->device));
        slice.device->instance =
            arena_printf(arena, "gi%u-ci%u", slice.gpu_instance, slice.compute_instance);
        slice.device->profile = read_profile(reading, slice.handle);
        slice.device->uuid = READ_TEXT(reading, arena, slice.handle, DeviceGetUUID);
        slice.device->n_links = 0;
        ARENA_APPEND(arena, *slices, *count, slice);
    }
    return true;
}

bool nvml_read_slices(struct nvml_reading *reading, struct nvml_slice **slices, size_t *count)
{
    reading->error = 0;
    bool divided = list_slices(reading, slices, count);
    reading->lost = reading->lost || reading->error;
    return divided;
}
