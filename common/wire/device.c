#include "wire/device.h"

#include "base/pci.h"
#include "base/text.h"

#include <string.h>

char *device_name(struct arena *arena, const Pb__Device *device)
{
    return device->instance ? arena_concat(arena, device->pci, "/", device->instance)
                            : arena_strdup(arena, device->pci);
}

bool device_is_named(const Pb__Device *device, const char *name)
{
    const char *rest = text_after(name, device->pci);
    return rest &&
           (device->instance ? text_equal(text_after(rest, "/"), device->instance) : !*rest);
}

char *gpu_id(struct arena *arena, const char *node, const Pb__Device *device)
{
    return arena_concat(arena, node, "/", device_name(arena, device));
}

int device_compare(const Pb__Device *a, const Pb__Device *b)
{
    pci_address left = 0, right = 0;
    if (pci_parse(a->pci, &left) && pci_parse(b->pci, &right) && left != right)
        return COMPARE(left, right);
    return text_compare(a->instance, b->instance);
}

struct strings device_gres_files(struct arena *arena, const Pb__Device *device)
{
    const char *prefix =
        device->vendor == PB__VENDOR__VENDOR_NVIDIA ? "/dev/nvidia" : "/dev/dri/renderD";
    struct strings files = {0};
    for (size_t i = 0; i < device->n_files; i++)
        if (text_after(device->files[i], prefix))
            strings_add(arena, &files, device->files[i]);
    return files;
}

bool device_is_gpu_file(const char *path)
{
    static const char *const prefixes[] = {GPU_FILE_PREFIXES};
    uint64_t number;
    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++)
        if (text_to_u64(text_after(path, prefixes[i]), 10, &number))
            return true;
    return false;
}

/* Any other driver only draws, as nouveau does, or holds the device for a virtual machine. radeon
 * is the only driver of older AMD cards, and runs Mesa's OpenCL on them. */
bool device_driver_can_compute(const char *driver)
{
    static const char *drivers[] = {"nvidia", "amdgpu", "radeon", "i915", "xe"};
    return driver && strings_contain((struct strings){drivers, ARRAY_LEN(drivers)}, driver);
}
