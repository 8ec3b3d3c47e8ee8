#include "core/usage/low_load.h"

#include "core/usage/meter.h"
#include "wire/device.h"

bool low_load_judge(struct arena *arena, const struct usage_request *request, const char *node_name,
                    const struct node_summary *node, const struct holder_summary *holder,
                    double *percent)
{
    const struct history_question *past = request->past;
    uint64_t who = holder->unclaimed ? holder->keys.user : holder->keys.job;
    if (!past || !hash_map_has(&past->low_holders, who))
        return false;
    const struct gpu *gpu = &node->gpus[holder->gpu];
    const struct holder *whole = node_summary_holder(node, holder);
    const struct mean_load *recorded = hash_map_get(
        &past->mean_loads, mean_load_key(who, node_name, device_name(arena, gpu->device)));
    if (!recorded || whole->suspended)
        return false;
    struct mean_load newer = meter_unrecorded(whole->meter);
    double measured_ms = (double)(recorded->measured_ms + newer.measured_ms);
    *percent = 100 * (double)(recorded->busy_ms + newer.busy_ms) / measured_ms;
    return *percent < request->below_percent &&
           2 * measured_ms >= gpu_part_of(gpu, whole) * (double)request->idle_for_ms;
}

bool low_load_on_whole_node(struct arena *arena, const struct usage_request *request,
                            const char *node_name, const struct node_summary *node, uint64_t user)
{
    for (size_t i = node->n_holders; request->past && i < node_summary_count_all(node); i++) {
        const struct holder_summary *use = &node->holders[i];
        double percent;
        if (use->keys.user == user && !(use->idle_ms && use->idle_ms >= request->idle_for_ms) &&
            !low_load_judge(arena, request, node_name, node, use, &percent))
            return false;
    }
    return request->past != NULL;
}
