#include "cli/job_env.h"

#include "base/text.h"
#include "cli/visible_devices.h"

#include <inttypes.h>

/* These are unset, because values inherited from the caller would hide granted GPUs or show others.
 * HIP reads CUDA's variable too, and nvidia-docker reads NV_GPU. */
static const char *const inherited[] = {
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
    "GPUROLL_SHARES",
    "GPUROLL_GPU_FREQ",
    "GPUROLL_DOCKER_GPUS",
    "GPUROLL_MEMORY_BYTES",
    "NV_GPU",
};

const Pb__Gpu *job_env_find_gpu(const Pb__NodeReply *node, const char *id)
{
    for (size_t i = 0; i < node->n_gpus; i++)
        if (text_equal(node->gpus[i]->id, id) && node->gpus[i]->device)
            return node->gpus[i];
    return NULL;
}

static void set_number(struct arena *arena, const char *name, uint64_t value)
{
    visible_devices_export(name, arena_printf(arena, "%" PRIu64, value));
}

bool job_env_set(struct arena *arena, const Pb__Claim *claim, const Pb__NodeReply *node,
                 bool cuda_ordinals, struct error *err)
{
    const Pb__Placement *place = claim->places[0];
    const Pb__Gpu **granted = arena_alloc(arena, place->n_ids * sizeof(*granted));
    uint64_t shares = 0, percent = 100;
    for (size_t i = 0; i < place->n_ids; i++) {
        granted[i] = job_env_find_gpu(node, place->ids[i]);
        if (!granted[i])
            return FAIL(err, ERR_REFUSED, "%s has gone since it was granted", place->ids[i]);
        shares += i < place->n_shares ? place->shares[i] : 0;
        if (i >= place->n_shares || !granted[i]->shares || !granted[i]->shares->total)
            continue;
        uint64_t part = place->shares[i] * 100 / granted[i]->shares->total;
        percent = part < percent ? part : percent;
    }

    for (size_t i = 0; i < ARRAY_LEN(inherited); i++)
        visible_devices_export(inherited[i], NULL);
    struct granted_gpus grant = {node, granted, place->n_ids, claim->kind};
    if (!visible_devices_set(arena, &grant, cuda_ordinals, err))
        return false;
    if (claim->kind == PB__SHARE_KIND__SHARE_KIND_MPS)
        set_number(arena, "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", percent ? percent : 1);
    if (claim->kind)
        set_number(arena,
                   claim->kind == PB__SHARE_KIND__SHARE_KIND_MEMORY ? "GPUROLL_MEMORY_BYTES"
                                                                    : "GPUROLL_SHARES",
                   shares);
    visible_devices_export("GPUROLL_CLAIM", claim->id);
    set_number(arena, "GPUROLL_FENCE", claim->fence);
    visible_devices_export("GPUROLL_GPUS", strings_join(arena, PB_STRINGS(place, ids), ","));
    return true;
}
