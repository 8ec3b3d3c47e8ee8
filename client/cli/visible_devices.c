#include "cli/visible_devices.h"

#include "base/log.h"
#include "base/text.h"
#include "wire/device.h"

#include <unistd.h>

#define DEFAULT_MPS_FOLDER "/tmp/nvidia-mps"

struct entry {
    const Pb__Device *device;
    /* The condition that the agent reports. A GPU that an admin has disabled is still visible to
     * the runtime. */
    Pb__Reason condition;
    bool granted;
};

/* One vendor's GPUs on the node. Ignored GPUs are included, because the runtime still finds
 * them. */
struct vendor_gpus {
    struct arena *arena;
    const struct granted_gpus *grant;
    struct entry *items; /* The granted ones come first, in the order of the grant. */
    size_t count, n_granted;
    bool caller_opens_any;
};

void visible_devices_export(const char *variable, const char *value)
{
    /* The prefixed forms survive --cleanenv, and win over the plain one. */
    static const char *const prefixes[] = {"", "APPTAINERENV_", "SINGULARITYENV_"};
    AUTO(arena) arena = arena_new();
    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
        const char *name = arena_concat(arena, prefixes[i], variable, "");
        if (value)
            setenv(name, value, true);
        else
            unsetenv(name);
    }
}

static const char *device_file(struct arena *arena, const Pb__Device *device)
{
    struct strings files = device_gres_files(arena, device);
    return files.count ? files.items[0] : NULL;
}

/* access() obeys the device cgroup as open() does, and wakes no GPU. */
static bool caller_opens(struct arena *arena, const Pb__Device *device)
{
    const char *file = device_file(arena, device);
    return file && access(file, R_OK | W_OK) == 0;
}

static void add_entry(struct vendor_gpus *gpus, Pb__Vendor vendor, struct entry entry)
{
    if (!entry.device || entry.device->vendor != vendor)
        return;
    for (size_t i = 0; i < gpus->n_granted; i++)
        if (gpus->items[i].device == entry.device)
            return;
    ARENA_APPEND(gpus->arena, gpus->items, gpus->count, entry);
    gpus->n_granted += entry.granted;
    gpus->caller_opens_any = gpus->caller_opens_any || caller_opens(gpus->arena, entry.device);
}

static struct entry entry_of_row(const Pb__Gpu *row, bool granted)
{
    bool reported = row->load && row->reason != PB__REASON__REASON_STALE;
    return (struct entry){row->device, reported ? row->load->condition : PB__REASON__REASON_STALE,
                          granted};
}

static struct vendor_gpus gpus_of(struct arena *arena, const struct granted_gpus *grant,
                                  Pb__Vendor vendor)
{
    const Pb__NodeReply *node = grant->node;
    struct vendor_gpus gpus = {.arena = arena, .grant = grant};
    for (size_t i = 0; i < grant->count; i++)
        add_entry(&gpus, vendor, entry_of_row(grant->rows[i], true));
    for (size_t i = 0; i < node->n_gpus; i++)
        add_entry(&gpus, vendor, entry_of_row(node->gpus[i], false));
    for (size_t i = 0; i < node->n_ignored; i++) {
        struct entry entry = {node->ignored[i], .condition = node->ignored[i]->ignored_condition};
        if (!device_driver_can_compute(entry.device->driver))
            entry.condition = PB__REASON__REASON_NO_DRIVER;
        add_entry(&gpus, vendor, entry);
    }
    return gpus;
}

/* A runtime skips the GPUs that its process may not open. A caller that can open none is accepted:
 * it cannot reach a wrong GPU, and NVIDIA's device files are only created by their first user. */
static bool check_caller_opens(const struct vendor_gpus *gpus, const Pb__Device *device,
                               struct error *err)
{
    return !gpus->caller_opens_any || caller_opens(gpus->arena, device) ||
           FAIL(err, ERR_REFUSED, "this process may open some GPUs but not %s, as in a container",
                text_or(device_file(gpus->arena, device), device->pci));
}

/* Whether the runtime is sure to count this GPU. */
static bool check_counted(const struct vendor_gpus *gpus, const struct entry *entry,
                          struct error *err)
{
    if (!entry->granted && entry->condition && entry->condition != PB__REASON__REASON_USE_UNKNOWN)
        return FAIL(err, ERR_REFUSED, "GPU %s comes before it and is unavailable (%s)",
                    entry->device->pci, PB_WORD(gpus->arena, reason, entry->condition));
    return check_caller_opens(gpus, entry->device, err);
}

/* Returns the UUID that the runtime knows the GPU by, or NULL if it has no unique one. */
static const char *own_uuid(const struct vendor_gpus *gpus, const Pb__Device *device)
{
    if (device->kfd)
        return device->kfd->uuid;
    size_t count = 0;
    for (size_t i = 0; device->uuid && i < gpus->count; i++)
        count += text_equal(gpus->items[i].device->uuid, device->uuid);
    return count == 1 ? device->uuid : NULL;
}

/* Sets nothing, and returns false, unless each granted GPU has a UUID. */
static bool set_uuids(const struct vendor_gpus *gpus, const char *variable, const char *prefix)
{
    struct strings names = {0};
    for (size_t i = 0; i < gpus->n_granted; i++) {
        const char *uuid = own_uuid(gpus, gpus->items[i].device);
        if (!uuid)
            return false;
        strings_add(gpus->arena, &names, arena_printf(gpus->arena, "%s%s", prefix, uuid));
    }
    visible_devices_export(variable, strings_join(gpus->arena, names, ","));
    return true;
}

/* Adds to `ordinal` the number of GPUs that the runtime finds before `device`. */
typedef bool count_function(const struct vendor_gpus *gpus, const Pb__Device *device,
                            uint32_t *ordinal, struct error *err);

static bool set_ordinals(const struct vendor_gpus *gpus, const char *variable,
                         count_function *count_before, struct error *err)
{
    struct strings names = {0};
    for (size_t i = 0; i < gpus->n_granted; i++) {
        const Pb__Device *device = gpus->items[i].device;
        uint32_t ordinal = 0;
        if (!count_before(gpus, device, &ordinal, err) || !check_caller_opens(gpus, device, err))
            return FAIL_WITHIN(err, "a number for GPU %s in %s could mean another GPU",
                               device_name(gpus->arena, device), variable);
        strings_add(gpus->arena, &names, arena_printf(gpus->arena, "%u", ordinal));
    }
    visible_devices_export(variable, strings_join(gpus->arena, names, ","));
    return true;
}

/* A client of MPS counts only the GPUs that its control daemon was given. */
static bool may_use_mps(const struct vendor_gpus *gpus)
{
    const char *folder = text_or(getenv("CUDA_MPS_PIPE_DIRECTORY"), DEFAULT_MPS_FOLDER);
    return gpus->grant->kind == PB__SHARE_KIND__SHARE_KIND_MPS ||
           access(arena_printf(gpus->arena, "%s/control", folder), F_OK) == 0;
}

static bool check_cuda_node(const struct vendor_gpus *gpus, struct error *err)
{
    const Pb__NodeReply *node = gpus->grant->node;
    for (size_t i = 0; i < gpus->count; i++) {
        const struct entry *entry = &gpus->items[i];
        /* An agent says "unconfigured" of a card in MIG mode whose instances it cannot list. */
        if (entry->device->instance || entry->condition == PB__REASON__REASON_UNCONFIGURED)
            return FAIL(err, ERR_REFUSED, "GPU %s is in MIG mode", entry->device->pci);
    }
    for (size_t i = 0; i < node->n_findings; i++)
        if (text_equal(node->findings[i]->code, "gpu-missing"))
            return FAIL(err, ERR_REFUSED, "%s", text_or(node->findings[i]->message, "gpu-missing"));
    return gpus->count == 1 || !may_use_mps(gpus) ||
           FAIL(err, ERR_REFUSED, "an MPS server numbers the GPUs in its own way");
}

static bool count_for_cuda(const struct vendor_gpus *gpus, const Pb__Device *device,
                           uint32_t *ordinal, struct error *err)
{
    if (!check_cuda_node(gpus, err))
        return false;
    for (const struct entry *other = gpus->items; other < gpus->items + gpus->count; other++) {
        if (device_compare(other->device, device) >= 0)
            continue;
        if (!check_counted(gpus, other, err))
            return false;
        if (device->has_vendor_index && !other->device->has_vendor_index)
            return FAIL(err, ERR_REFUSED, "GPU %s comes before it, and NVML does not list it",
                        other->device->pci);
        ++*ordinal;
    }
    return true;
}

static void warn_of_slices(const struct vendor_gpus *gpus)
{
    bool any_slice = false;
    for (size_t i = 0; i < gpus->n_granted; i++)
        any_slice = any_slice || gpus->items[i].device->instance;
    if (any_slice && gpus->n_granted > 1)
        log_warning("with most drivers, a CUDA process uses only one MIG slice, and no whole GPU "
                    "beside it; start one process for each entry of CUDA_VISIBLE_DEVICES");
}

static bool set_for_cuda(const struct vendor_gpus *gpus, bool ordinals, struct error *err)
{
    static const char variable[] = "CUDA_VISIBLE_DEVICES";
    warn_of_slices(gpus);
    if (!ordinals && set_uuids(gpus, variable, ""))
        return true;
    visible_devices_export("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    return set_ordinals(gpus, variable, count_for_cuda, err) ||
           FAIL_WITHIN(err, "%s",
                       ordinals ? "CUDA ordinals are refused, so try --cuda-uuids"
                                : "a granted GPU has no UUID");
}

/* NVIDIA's container toolkit reads these on the host, and the container then has only those GPUs.
 * Call it after set_for_cuda, whose ordinals serve where a GPU has no UUID. */
static void set_for_nvidia_containers(const struct vendor_gpus *gpus)
{
    static const char variable[] = "NVIDIA_VISIBLE_DEVICES";
    if (!gpus->n_granted) {
        /* CUDA's images set it to "all". */
        visible_devices_export(variable, gpus->count ? "void" : NULL);
        return;
    }
    if (!set_uuids(gpus, variable, ""))
        visible_devices_export(variable, arena_strdup(gpus->arena, getenv("CUDA_VISIBLE_DEVICES")));
    /* Docker reads --gpus as CSV, so a list needs quotes of its own. */
    setenv("GPUROLL_DOCKER_GPUS",
           arena_printf(gpus->arena, "\"device=%s\"", text_or(getenv(variable), "")), true);
}

/* Skips lost GPUs, whose last known position may belong to another GPU by now. */
static const Pb__Device *at_kfd_position(const struct vendor_gpus *gpus, uint32_t position)
{
    for (const struct entry *entry = gpus->items; entry < gpus->items + gpus->count; entry++) {
        const Pb__KfdName *kfd = entry->device->kfd;
        if (kfd && kfd->has_position && kfd->position == position &&
            entry->condition != PB__REASON__REASON_LOST)
            return entry->device;
    }
    return NULL;
}

static bool count_for_rocr(const struct vendor_gpus *gpus, const Pb__Device *device,
                           uint32_t *ordinal, struct error *err)
{
    /* Without KFD no ROCm program can start, so falling back to PCI order is harmless. */
    if (!device->kfd && !device->instance) {
        for (size_t i = 0; i < gpus->count; i++)
            *ordinal += device_compare(gpus->items[i].device, device) < 0;
        return true;
    }
    if (!device->kfd || !device->kfd->has_position)
        return FAIL(err, ERR_REFUSED,
                    "the agent does not know its place in KFD; give the agent access to /dev/dri");
    for (; *ordinal < device->kfd->position; ++*ordinal) {
        const Pb__Device *other = at_kfd_position(gpus, *ordinal);
        if (!other)
            return FAIL(err, ERR_REFUSED, "KFD lists a lost GPU before it");
        if (!check_caller_opens(gpus, other, err))
            return false;
    }
    return true;
}

static bool set_for_rocr(const struct vendor_gpus *gpus, struct error *err)
{
    static const char variable[] = "ROCR_VISIBLE_DEVICES";
    /* Without a variable of its own, HIP would apply CUDA's to what ROCr shows. */
    if (getenv("CUDA_VISIBLE_DEVICES")) {
        struct strings all = {0};
        for (size_t i = 0; i < gpus->n_granted; i++)
            strings_add(gpus->arena, &all, arena_printf(gpus->arena, "%zu", i));
        visible_devices_export("HIP_VISIBLE_DEVICES", strings_join(gpus->arena, all, ","));
    }
    return set_uuids(gpus, variable, "GPU-") || set_ordinals(gpus, variable, count_for_rocr, err);
}

static bool count_for_level_zero(const struct vendor_gpus *gpus, const Pb__Device *device,
                                 uint32_t *ordinal, struct error *err)
{
    for (const struct entry *other = gpus->items; other < gpus->items + gpus->count; other++) {
        bool before = other->device->integrated == device->integrated
                          ? device_compare(other->device, device) < 0
                          : device->integrated;
        /* Level Zero finds GPUs by their render nodes, which a lost or driverless card does not
         * have. */
        if (!before || !device_file(gpus->arena, other->device) ||
            other->condition == PB__REASON__REASON_LOST ||
            other->condition == PB__REASON__REASON_NO_DRIVER)
            continue;
        if (!check_counted(gpus, other, err))
            return false;
        ++*ordinal;
    }
    return true;
}

/* Level Zero puts integrated GPUs last, unless it is asked for PCI order. Last is safer, because
 * the other cards' numbers then hold whether or not it supports the integrated one. */
static bool set_for_level_zero(const struct vendor_gpus *gpus, struct error *err)
{
    bool mixed = false;
    for (size_t i = 0; i < gpus->count; i++)
        mixed = mixed || gpus->items[i].device->integrated != gpus->items[0].device->integrated;
    /* SYCL applies these to what the mask leaves, or picks OpenCL, which may ignore the mask. */
    visible_devices_export("ONEAPI_DEVICE_SELECTOR", NULL);
    visible_devices_export("SYCL_DEVICE_FILTER", NULL);
    visible_devices_export("ZE_ENABLE_PCI_ID_DEVICE_ORDER", mixed ? "0" : "1");
    visible_devices_export("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"); /* Count cards, not tiles. */
    return set_ordinals(gpus, "ZE_AFFINITY_MASK", count_for_level_zero, err);
}

bool visible_devices_set(struct arena *arena, const struct granted_gpus *grant, bool cuda_ordinals,
                         struct error *err)
{
    struct vendor_gpus nvidia = gpus_of(arena, grant, PB__VENDOR__VENDOR_NVIDIA);
    struct vendor_gpus amd = gpus_of(arena, grant, PB__VENDOR__VENDOR_AMD);
    struct vendor_gpus intel = gpus_of(arena, grant, PB__VENDOR__VENDOR_INTEL);
    if (nvidia.n_granted && !set_for_cuda(&nvidia, cuda_ordinals, err))
        return false;
    set_for_nvidia_containers(&nvidia);
    return (!amd.n_granted || set_for_rocr(&amd, err)) &&
           (!intel.n_granted || set_for_level_zero(&intel, err));
}
