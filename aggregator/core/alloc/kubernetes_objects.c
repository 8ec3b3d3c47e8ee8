#include "core/alloc/kubernetes_objects.h"

#include "base/text.h"
#include "core/cluster/hash.h"

#include <fnmatch.h>

struct vendor_name {
    const char *pattern;
    Pb__Vendor vendor;
};

/* The vendors also have resources for network adapters, for monitoring and for parts of memory. */
static const struct vendor_name resources[] = {
    {"nvidia.com/gpu", PB__VENDOR__VENDOR_NVIDIA},
    {"nvidia.com/gpu.shared", PB__VENDOR__VENDOR_NVIDIA},
    {"nvidia.com/mig-*", PB__VENDOR__VENDOR_NVIDIA},
    {"amd.com/gpu", PB__VENDOR__VENDOR_AMD},
    {"amd.com/?px_nps?", PB__VENDOR__VENDOR_AMD},
    {"gpu.intel.com/i915", PB__VENDOR__VENDOR_INTEL},
    {"gpu.intel.com/xe", PB__VENDOR__VENDOR_INTEL},
    {0},
};

static const struct vendor_name drivers[] = {
    {"gpu.nvidia.com", PB__VENDOR__VENDOR_NVIDIA},
    {"gpu.amd.com", PB__VENDOR__VENDOR_AMD},
    {"gpu.intel.com", PB__VENDOR__VENDOR_INTEL},
    {0},
};

static Pb__Vendor find_vendor(const struct vendor_name *row, const char *name)
{
    while (row->pattern && (!name || fnmatch(row->pattern, name, 0) != 0))
        row++;
    return row->vendor;
}

Pb__Vendor kube_resource_vendor(const char *name)
{
    return find_vendor(resources, name);
}

Pb__Vendor kube_driver_vendor(const char *name)
{
    return find_vendor(drivers, name);
}

double kube_amount_of(struct kube_amounts amounts, const char *name)
{
    for (size_t i = 0; i < amounts.count; i++)
        if (text_equal(amounts.items[i].name, name))
            return amounts.items[i].value;
    return 0;
}

uint64_t kube_key_of(const char *uid)
{
    return hash_text(0, uid) | 1;
}

void kube_object_free(struct kube_object *object)
{
    if (object)
        arena_free(object->arena);
}
