#include "cli/top/watched.h"

#include "base/text.h"
#include "wire/device.h"

#include <math.h>

#define HIDDEN "(hidden)"

bool watched_check_library(struct error *err)
{
    return text_equal(gpuroll_version(), GPUROLL_VERSION) ||
           FAIL(err, ERR_REFUSED, "top needs libgpuroll %s, and this is %s", GPUROLL_VERSION,
                gpuroll_version());
}

const Pb__NodeState *watched_node(const struct gpuroll_watch *watch, size_t index)
{
    return (const Pb__NodeState *)gpuroll_watch_node(watch, index);
}

const Pb__NodeState *watched_find_node(const struct gpuroll_watch *watch, const char *name)
{
    return (const Pb__NodeState *)gpuroll_watch_find(watch, name);
}

const Pb__Gpu *watched_find_gpu(const struct gpuroll_watch *watch, const char *node, const char *id)
{
    const Pb__NodeState *state = watched_find_node(watch, node);
    for (size_t i = 0; state && i < state->n_gpus; i++)
        if (text_equal(state->gpus[i]->id, id))
            return state->gpus[i];
    return NULL;
}

double watched_memory_percent(const Pb__Gpu *gpu)
{
    double total = FIGURE(gpu->device, memory_bytes);
    return total > 0 ? 100 * FIGURE(gpu->load, memory_used_bytes) / total : NAN;
}

bool watched_is_unclaimed(const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    for (size_t i = 0; i < gpu->n_unclaimed; i++)
        if (gpu->unclaimed[i] == holder)
            return true;
    return false;
}

bool watched_has_whole(const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    return !holder ||
           (watched_is_unclaimed(gpu, holder) ? gpu_count_users(gpu) == 1 : !holder->has_shares);
}

const char *watched_holder_id(const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    if (watched_is_unclaimed(gpu, holder))
        return "unclaimed";
    return text_or(holder->job, text_or(holder->claim, HIDDEN));
}

const char *watched_holder_user(const Pb__Holder *holder)
{
    return text_or(holder->user, HIDDEN);
}

struct use watched_use(const struct usage *usage, const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    if (!holder || (!holder->has_shares && !watched_is_unclaimed(gpu, holder)))
        return (struct use){FIGURE(gpu->load, busy_percent), FIGURE(gpu->load, memory_used_bytes)};
    /* The figures of the mirror's holder are as old as the GPU's last change. */
    const struct usage_figures *current = usage_of_holder(usage, gpu, holder);
    return current ? (struct use){current->busy_percent, current->memory_bytes}
                   : (struct use){NAN, NAN};
}

double watched_idle(const Pb__Gpu *gpu)
{
    return gpu->load && gpu->load->has_idle_ms ? (double)(gpu->load->idle_ms > 0) : NAN;
}
