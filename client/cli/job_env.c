#include "cli/job_env.h"

#include "base/text.h"
#include "wire/device.h"

#include <inttypes.h>

static const struct runtime {
    Pb__Vendor vendor;
    const char *variable;
    const char *uuid_prefix; /* NULL if it takes no UUID. */
    const char *order[4];    /* Names and values that have it count whole cards in PCI order. */
} runtimes[] = {
    {PB__VENDOR__VENDOR_NVIDIA, "CUDA_VISIBLE_DEVICES", "", {"CUDA_DEVICE_ORDER", "PCI_BUS_ID"}},
    {PB__VENDOR__VENDOR_AMD, "ROCR_VISIBLE_DEVICES", "GPU-", {NULL}},
    {PB__VENDOR__VENDOR_INTEL,
     "ZE_AFFINITY_MASK",
     NULL,
     {"ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1", "ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"}},
};

/* Left over from the caller, these would narrow the grant: HIP heeds CUDA's variable too. */
static const char *const inherited[] = {
    "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",   "ZE_AFFINITY_MASK",    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "GPUROLL_SHARES",       "GPUROLL_GPU_FREQ",
};

const Pb__Gpu *find_gpu(const Pb__NodeReply *node, const char *id)
{
    for (size_t i = 0; i < node->n_gpus; i++)
        if (text_equal(node->gpus[i]->id, id) && node->gpus[i]->device)
            return node->gpus[i];
    return NULL;
}

/* The partitions of one AMD card can share a UUID. */
static bool has_own_uuid(const Pb__NodeReply *node, const Pb__Gpu *gpu)
{
    size_t count = 0;
    for (size_t i = 0; gpu->device->uuid && i < node->n_gpus; i++)
        count +=
            node->gpus[i]->device && text_equal(node->gpus[i]->device->uuid, gpu->device->uuid);
    return count == 1;
}

/* In the order of its runtime. Level Zero puts integrated GPUs last. */
static bool precedes(const Pb__Device *other, const Pb__Device *device)
{
    if (!other || other->vendor != device->vendor)
        return false;
    if (device->vendor == PB__VENDOR__VENDOR_INTEL && other->integrated != device->integrated)
        return device->integrated;
    return device_compare(other, device) < 0;
}

/* Its place among the GPUs that its runtime sees. */
static unsigned ordinal(const Pb__NodeReply *node, const Pb__Gpu *gpu)
{
    unsigned count = 0;
    for (size_t i = 0; i < node->n_gpus; i++)
        count += node->gpus[i]->reason != PB__REASON__REASON_NO_DRIVER &&
                 node->gpus[i]->reason != PB__REASON__REASON_LOST &&
                 precedes(node->gpus[i]->device, gpu->device);
    for (size_t i = 0; i < node->n_ignored; i++)
        count +=
            driver_runs_work(node->ignored[i]->driver) && precedes(node->ignored[i], gpu->device);
    return count;
}

static void set_visible(struct arena *arena, const struct runtime *runtime,
                        const Pb__NodeReply *node, const Pb__Gpu *const *granted, size_t count)
{
    struct strings uuids = {0}, ordinals = {0};
    for (size_t i = 0; i < count; i++) {
        if (granted[i]->device->vendor != runtime->vendor)
            continue;
        strings_add(arena, &ordinals, arena_printf(arena, "%u", ordinal(node, granted[i])));
        if (runtime->uuid_prefix && has_own_uuid(node, granted[i]))
            strings_add(
                arena, &uuids,
                arena_printf(arena, "%s%s", runtime->uuid_prefix, granted[i]->device->uuid));
    }
    if (!ordinals.count)
        return;
    bool by_uuid = uuids.count == ordinals.count;
    setenv(runtime->variable, strings_join(arena, by_uuid ? uuids : ordinals, ","), true);
    for (size_t i = 0; !by_uuid && i < ARRAY_LEN(runtime->order) && runtime->order[i]; i += 2)
        setenv(runtime->order[i], runtime->order[i + 1], true);
}

static void set_number(struct arena *arena, const char *name, uint64_t value)
{
    setenv(name, arena_printf(arena, "%" PRIu64, value), true);
}

bool job_env_set(struct arena *arena, const Pb__Claim *claim, const Pb__NodeReply *node,
                 struct error *err)
{
    const Pb__Placement *place = claim->places[0];
    const Pb__Gpu **granted = arena_alloc(arena, place->n_ids * sizeof(*granted));
    uint64_t shares = 0, percent = 100;
    for (size_t i = 0; i < place->n_ids; i++) {
        granted[i] = find_gpu(node, place->ids[i]);
        if (!granted[i])
            return FAIL(err, ERR_REFUSED, "%s has gone since it was granted", place->ids[i]);
        if (i >= place->n_shares || !granted[i]->shares || !granted[i]->shares->total)
            continue;
        uint64_t part = place->shares[i] * 100 / granted[i]->shares->total;
        shares += place->shares[i];
        percent = part < percent ? part : percent;
    }

    for (size_t i = 0; i < ARRAY_LEN(inherited); i++)
        unsetenv(inherited[i]);
    for (size_t i = 0; i < ARRAY_LEN(runtimes); i++)
        set_visible(arena, &runtimes[i], node, granted, place->n_ids);
    if (claim->kind == PB__SHARE_KIND__SHARE_KIND_MPS)
        set_number(arena, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", percent ? percent : 1);
    if (claim->kind)
        set_number(arena, "GPUROLL_SHARES", shares);
    setenv("GPUROLL_CLAIM", claim->id, true);
    set_number(arena, "GPUROLL_FENCE", claim->fence);
    setenv("GPUROLL_GPUS", strings_join(arena, PB_STRINGS(place, ids), ","), true);
    return true;
}
