#include "survey.h"

struct dir survey_dir(const struct survey *survey, const char *path)
{
    return (struct dir){.root = survey->root, .arena = survey->arena, .path = path};
}

struct gpu *survey_find(const struct survey *survey, pci_address address)
{
    for (size_t i = 0; i < survey->n_gpus; i++)
        if (survey->gpus[i]->address == address)
            return survey->gpus[i];
    return NULL;
}

struct gpu *survey_gpu(struct survey *survey, pci_address address)
{
    struct gpu *gpu = survey_find(survey, address);
    if (gpu)
        return gpu;

    gpu = ARENA_NEW(survey->arena, struct gpu);
    gpu->address = address;
    gpu->device = PB_NEW(survey->arena, device);
    gpu->device->pci = pci_format(survey->arena, address);
    struct dir dir = dir_sub(survey_dir(survey, PCI_DEVICES), "%s", gpu->device->pci);
    gpu->path = dir_has(dir, ".") ? dir.path : NULL;
    ARENA_APPEND(survey->arena, survey->gpus, survey->n_gpus, gpu);
    return gpu;
}

struct gpu *survey_slice(struct survey *survey, struct gpu *card, const char *instance)
{
    struct gpu *slice = arena_copy(survey->arena, card, sizeof(*card));
    slice->divided = false;
    slice->device = arena_copy(survey->arena, card->device, sizeof(*card->device));
    slice->device->instance = arena_strdup(survey->arena, instance);
    slice->device->n_files = 0;
    for (size_t i = 0; i < card->device->n_files; i++)
        PB_ADD(survey->arena, slice->device, files, card->device->files[i]);
    card->divided = true;
    ARENA_APPEND(survey->arena, survey->gpus, survey->n_gpus, slice);
    return slice;
}

Pb__Vendor vendor_of_pci_id(uint64_t vendor_id)
{
    switch (vendor_id) {
    case PCI_VENDOR_NVIDIA:
        return PB__VENDOR__VENDOR_NVIDIA;
    case PCI_VENDOR_AMD:
        return PB__VENDOR__VENDOR_AMD;
    case PCI_VENDOR_INTEL:
        return PB__VENDOR__VENDOR_INTEL;
    default:
        return PB__VENDOR__VENDOR_UNSPECIFIED;
    }
}

void gpu_set_ids(struct survey *survey, struct gpu *gpu, uint16_t vendor_id, uint16_t device_id)
{
    gpu->vendor_id = vendor_id;
    PB_SET(gpu->device, vendor, vendor_of_pci_id(vendor_id));
    if (!device_id)
        return;
    gpu->device_id = device_id;
    gpu->device->pci_id = arena_printf(survey->arena, "%04x:%04x", vendor_id, device_id);
}
