#include "wire/device.h"

#include "base/pci.h"
#include "base/text.h"

char *device_name(struct arena *arena, const Pb__Device *device)
{
    return device->instance ? arena_printf(arena, "%s/%s", device->pci, device->instance)
                            : device->pci;
}

char *gpu_id(struct arena *arena, const char *node, const Pb__Device *device)
{
    return arena_printf(arena, "%s/%s", node, device_name(arena, device));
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
