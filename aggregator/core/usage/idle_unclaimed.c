#include "core/usage/idle_unclaimed.h"

#include "core/usage/low_load.h"
#include "wire/device.h"
#include "wire/load.h"

Pb__Usage *idle_unclaimed_describe(struct arena *arena, const struct usage_request *request,
                                   const char *node_name, const struct node_summary *node,
                                   const struct holder_summary *use, uint64_t idle_ms)
{
    const struct gpu *gpu = &node->gpus[use->gpu];
    const struct holder *holder = node_summary_holder(node, use);
    bool partly = (!holder->idle_anywhere_ms || holder->idle_anywhere_ms < request->idle_for_ms) &&
                  !low_load_on_whole_node(arena, request, node_name, node, use->keys.user);
    if (partly && !request->partly)
        return NULL;

    Pb__Usage *usage = PB_NEW(arena, usage);
    if (!request->hide_names) {
        usage->user = (char *)holder->user;
        usage->program = (char *)holder->name;
    }
    usage->nodes = (char *)node_name;
    usage->type = (char *)gpu->type;
    usage->gpu_ids = request->list_gpus ? gpu_id(arena, node_name, gpu->device) : NULL;
    usage->has_partly = usage->partly = partly;
    usage->has_simulated = usage->simulated = node->simulated;
    PB_SET(usage, pid, holder->pid);
    PB_SET(usage, gpus_unclaimed, 1);
    PB_SET(usage, idle_ms, idle_ms);
    PB_SET(usage, gpu_hours, gpu_part_of(gpu, holder) * (double)idle_ms / MS_PER_HOUR);
    PB_COPY(usage, use, memory_bytes);
    double percent;
    if (low_load_judge(arena, request, node_name, node, use, &percent))
        PB_SET(usage, mean_busy_percent, load_round_percent(percent));
    return usage;
}
