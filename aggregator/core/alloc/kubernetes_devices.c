#include "core/alloc/kubernetes_devices.h"

#include "base/text.h"

#include <string.h>

static bool is_prefix_of_length(const char *name, const char *id, size_t length)
{
    return name && strncmp(name, id, length) == 0 && !name[length];
}

/* GKE's plug-in: "nvidia0", "nvidia0/gi1", and either with "/vgpu2". `rest` follows "nvidia". */
static bool has_gke_name(const Pb__Device *device, const char *rest)
{
    uint64_t minor, wanted, own;
    if (device->vendor != PB__VENDOR__VENDOR_NVIDIA || !device->has_minor ||
        !text_take_u64(&rest, &minor) || minor != device->minor)
        return false;
    const char *slice = text_after(rest, "/gi"), *instance = text_after(device->instance, "gi");
    return slice && instance
               ? text_take_u64(&slice, &wanted) && text_take_u64(&instance, &own) && wanted == own
               : !slice && !instance;
}

/* Intel's plug-in: "card0-1", where the last number is that of the replica. */
static bool has_card_file(const Pb__Device *device, const char *id)
{
    for (size_t i = 0; i < device->n_files; i++)
        if (is_prefix_of_length(text_after(device->files[i], "/dev/dri/"), id, strcspn(id, "-")))
            return true;
    return false;
}

static bool has_id(const Pb__Device *device, const char *id, size_t length)
{
    if (text_after(id, "nvidia"))
        return has_gke_name(device, text_after(id, "nvidia"));
    if (text_after(id, "card"))
        return has_card_file(device, id);
    /* AMD's plug-in calls a card's first partition by the card's address. */
    bool is_pci_device = !device->instance || text_equal(device->instance, "xcp0");
    return is_prefix_of_length(device->uuid, id, length) ||
           is_prefix_of_length(device->platform_device, id, length) ||
           (is_pci_device && is_prefix_of_length(device->pci, id, length));
}

size_t kube_find_plugin_device(const struct node *node, const char *id)
{
    const char *replica = strstr(id, "::");
    size_t length = replica ? (size_t)(replica - id) : strlen(id);
    for (size_t i = 0; i < node->n_gpus; i++)
        if (has_id(node->gpus[i].device, id, length))
            return i;
    return SIZE_MAX;
}

bool kube_id_is_replica(const char *id)
{
    return strstr(id, "::") || strstr(id, "/vgpu");
}

/* NVML writes an address in capitals, with eight digits for its domain. */
static bool is_same_address(const char *given, const char *own)
{
    size_t length = strlen(given), own_length = strlen(own);
    return length >= own_length && strspn(given, "0") >= length - own_length &&
           strcasecmp(given + length - own_length, own) == 0;
}

static bool has_attributes(const Pb__Device *own, const struct kube_device *given)
{
    bool is_nvidia = own->vendor == PB__VENDOR__VENDOR_NVIDIA;
    if (is_nvidia && given->uuid && own->uuid)
        return text_equal(given->uuid, own->uuid);
    if (given->pci && !is_same_address(given->pci, own->pci))
        return false;
    if (given->render_minor && own->has_minor && !is_nvidia)
        return given->render_minor == own->minor;
    if (!given->pci)
        return given->uuid && text_equal(given->uuid, own->uuid);
    return own->instance
               ? given->is_part && given->profile && text_equal(given->profile, own->profile)
               : !given->is_part;
}

size_t kube_find_dra_device(const struct node *node, const struct kube_device *device)
{
    size_t found = SIZE_MAX;
    for (size_t i = 0; i < node->n_gpus; i++) {
        if (!has_attributes(node->gpus[i].device, device))
            continue;
        if (found != SIZE_MAX)
            return SIZE_MAX;
        found = i;
    }
    return found;
}

bool kube_resource_suits(const struct kube_node *listed, const char *resource,
                         const struct gpu *gpu)
{
    static const char mig[] = "nvidia.com/mig-";
    if (gpu->facts.vendor != kube_resource_vendor(resource))
        return false;
    const char *profile = text_after(resource, mig);
    if (profile) {
        const char *rest = gpu->device->profile ? text_after(profile, gpu->device->profile) : NULL;
        return rest && (!*rest || text_equal(rest, ".shared"));
    }
    /* With the "single" strategy, slices go by the name of whole GPUs. */
    for (size_t i = 0; gpu->facts.is_slice && i < listed->capacity.count; i++)
        if (text_after(listed->capacity.items[i].name, mig))
            return false;
    return true;
}
