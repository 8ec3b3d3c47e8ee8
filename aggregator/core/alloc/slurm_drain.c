#include "core/alloc/slurm_drain.h"

#include "base/text.h"
#include "core/alloc/slurm_gres.h"
#include "core/alloc/slurm_source.h"

#include <inttypes.h>
#include <stdio.h>

#define NODES_PER_CALL 100

/* A card that was gone when the agent started has no GPU to be lost, so only the count shows it. */
static const char *find_shortage(struct arena *arena, const struct node *node)
{
    /* A card that cannot be read may have slices that are not counted. */
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++)
        if (gpu->facts.condition && !gpu_has_failed(gpu))
            return NULL;
    struct slurm_gres_items configured;
    uint64_t present = node->n_gpus + node->inventory->n_ignored;
    if (!slurm_gres_items_parse(arena, slurm_source_node(node)->gres, &configured) ||
        present >= slurm_gres_items_total(configured, GRES_GPU))
        return NULL;
    return arena_printf(arena, "only %" PRIu64 " of its %" PRIu64 " GPUs are there%s%s", present,
                        slurm_gres_items_total(configured, GRES_GPU),
                        node->n_missing ? "; missing is " : "",
                        node->n_missing ? node->missing[0]->pci : "");
}

/* A fault that a live agent has kept reporting, or NULL. Silence and a pause do not count. */
static const char *find_fault(struct arena *arena, struct node *node,
                              const struct drain_rules *rules, const char *finding)
{
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        bool counts = gpu_has_failed(gpu) ||
                      (rules->drain_hung && gpu->facts.condition == PB__REASON__REASON_HUNG);
        if (gpu->facts.configured && counts &&
            node->sampled_at - gpu->condition_since >= rules->confirm_after)
            return arena_printf(arena, "GPU %u at %s is %s", gpu->index, gpu->device->pci,
                                PB_WORD(arena, reason, gpu->facts.condition));
    }
    if (finding && node->sampled_at - node->drain.finding_since >= rules->confirm_after)
        return finding;
    const char *shortage = find_shortage(arena, node);
    if (!shortage || !node->drain.short_since)
        node->drain.short_since = shortage ? node->sampled_at : 0;
    return node->sampled_at - node->drain.short_since >= rules->confirm_after ? shortage : NULL;
}

static void set_failure(struct cluster *cluster, struct node *node, const char *failure)
{
    if (text_equal(node->drain.failure, failure))
        return;
    free(node->drain.failure);
    node->drain.failure = failure ? text_clean(xstrdup(failure)) : NULL;
    cluster_update_node(cluster, node);
}

void slurm_drain_note_failure(struct cluster *cluster, const struct drain_action *action)
{
    AUTO(arena) arena = arena_new();
    struct node *node = cluster_find(cluster, action->node);
    if (node)
        set_failure(cluster, node,
                    arena_printf(arena, "it could not be %s: %s",
                                 action->drain ? "drained" : "resumed", action->reason));
}

/* It goes by the controller's count, since a restarted agent may not know of a GPU that is gone. */
static bool has_all_gpus(struct arena *arena, const struct node *node)
{
    struct slurm_gres_items configured;
    uint64_t healthy = 0;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++)
        healthy += gpu->facts.configured && !gpu->facts.condition;
    return slurm_gres_items_parse(arena, slurm_source_node(node)->gres, &configured) && healthy &&
           healthy == slurm_gres_items_total(configured, GRES_GPU);
}

static bool take_from_cap(struct drain_history *history, const struct drain_rules *rules,
                          mono_ns now)
{
    if (history->count >= rules->per_hour &&
        now - history->drained_at[(history->count - rules->per_hour) % MAX_DRAINS_PER_HOUR] < HOUR)
        return false;
    history->drained_at[history->count++ % MAX_DRAINS_PER_HOUR] = now;
    return true;
}

struct drain_plan slurm_drain_plan(struct arena *arena, struct cluster *cluster,
                                   const struct drain_rules *rules, drain_finder *find,
                                   struct drain_history *history, mono_ns repeat_after, mono_ns now)
{
    struct drain_plan plan = {0};
    struct node_list nodes = cluster_nodes(cluster);
    size_t first = history->next_node;
    history->next_node = first + NODES_PER_CALL < nodes.count ? first + NODES_PER_CALL : 0;
    for (size_t i = first; i < first + NODES_PER_CALL && i < nodes.count; i++) {
        struct node *node = nodes.items[i];
        struct node_status status = node_status(node, cluster_policy(cluster), now);
        const struct slurm_node *slurm = slurm_source_node(node);
        bool trusted = slurm && !status.stale && !status.rival && !node->inventory->simulated &&
                       !node->facts.lacks_authority;
        const char *finding = trusted ? find(arena, node, rules) : NULL;
        if (!finding || !node->drain.finding_since)
            node->drain.finding_since = finding ? node->sampled_at : 0;
        bool repaired = rules->resume && trusted && !finding && slurm_node_is_our_drain(slurm) &&
                        has_all_gpus(arena, node);
        node->drain.healthy_since = !repaired                   ? 0
                                    : node->drain.healthy_since ? node->drain.healthy_since
                                                                : now;

        const char *fault = trusted && slurm_node_is_untouched(slurm)
                                ? find_fault(arena, node, rules, finding)
                                : NULL;
        if (!fault && !(repaired && now - node->drain.healthy_since >= rules->resume_after)) {
            node->drain.acted_at = 0;
            if (trusted)
                set_failure(cluster, node, NULL);
            continue;
        }
        if (node->drain.acted_at && node->drain.acted_to_drain == (fault != NULL) &&
            now - node->drain.acted_at < repeat_after)
            continue;
        if (fault && !take_from_cap(history, rules, now)) {
            plan.held_back++;
            set_failure(cluster, node, "it is not drained yet, because drains_per_hour is reached");
            continue;
        }

        struct drain_action action = {.drain = fault != NULL,
                                      .reason = "all its GPUs are healthy again"};
        snprintf(action.node, sizeof(action.node), "%s", node->name);
        if (fault)
            snprintf(action.reason, sizeof(action.reason), DRAIN_PREFIX " %s", fault);
        ARENA_APPEND(arena, plan.actions, plan.count, action);
        node->drain.acted_at = now;
        node->drain.acted_to_drain = action.drain;
    }
    return plan;
}
