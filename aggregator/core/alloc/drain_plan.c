#include "core/alloc/drain_plan.h"

#include "base/text.h"
#include "core/alloc/source.h"

#include <inttypes.h>
#include <stdio.h>

#define NODES_PER_CALL 100

/* A card that was gone when the agent started has no GPU to be lost, so only the count shows it. */
static const char *find_shortage(struct arena *arena, const struct node *node,
                                 const struct drain_view *view)
{
    /* A card that cannot be read may have slices that are not counted. */
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++)
        if (gpu->facts.condition && !gpu_has_failed(gpu))
            return NULL;
    if (view->present >= view->expected)
        return NULL;
    return arena_printf(arena, "only %" PRIu64 " of its %" PRIu64 " GPUs are there%s%s",
                        view->present, view->expected, node->n_missing ? "; missing is " : "",
                        node->n_missing ? node->missing[0]->pci : "");
}

/* A fault that a live agent has kept reporting, or NULL. Silence and a pause do not count. */
static const char *find_fault(struct arena *arena, struct node *node, const struct drain_view *view,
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
    const char *shortage = find_shortage(arena, node, view);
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

void drain_plan_note_failure(struct cluster *cluster, const struct drain_action *action)
{
    AUTO(arena) arena = arena_new();
    struct node *node = cluster_find(cluster, action->node);
    if (!node)
        return;
    struct drain_words words = drain_words_of(node->allocation.source->runs_pods);
    set_failure(cluster, node,
                arena_printf(arena, "it could not be %s: %s",
                             action->drain ? words.drained : words.resumed, action->reason));
}

/* It goes by the scheduler's count, since a restarted agent may not know of a GPU that is gone. */
static bool has_all_gpus(const struct node *node, const struct drain_view *view)
{
    uint64_t healthy = 0;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++)
        healthy += gpu->facts.configured && !gpu->facts.condition;
    return healthy && healthy == view->expected;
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

struct drain_plan drain_plan_make(struct arena *arena, struct cluster *cluster,
                                  const struct drain_rules *rules, drain_finder *find,
                                  struct drain_history *history, mono_ns repeat_after, mono_ns now)
{
    struct drain_plan plan = {0};
    struct node_list nodes = cluster_nodes(cluster);
    size_t first = history->next_node;
    history->next_node = first + NODES_PER_CALL < nodes.count ? first + NODES_PER_CALL : 0;
    for (size_t i = first; i < first + NODES_PER_CALL && i < nodes.count; i++) {
        struct node *node = nodes.items[i];
        const struct alloc_source *source = node->allocation.source;
        if (source->runs_pods != rules->cordon)
            continue;
        struct node_status status = node_status(node, cluster_policy(cluster), now);
        struct drain_view view;
        bool trusted = source->view_for_drain && source->view_for_drain(node, &view) &&
                       !status.stale && !status.rival && !node->inventory->simulated &&
                       !node->facts.lacks_authority;
        const char *finding = trusted ? find(arena, node, rules) : NULL;
        if (!finding || !node->drain.finding_since)
            node->drain.finding_since = finding ? node->sampled_at : 0;
        bool repaired =
            rules->resume && trusted && !finding && view.ours && has_all_gpus(node, &view);
        node->drain.healthy_since = !repaired                   ? 0
                                    : node->drain.healthy_since ? node->drain.healthy_since
                                                                : now;

        const char *fault =
            trusted && view.untouched ? find_fault(arena, node, &view, rules, finding) : NULL;
        if (!fault && !(repaired && now - node->drain.healthy_since >= rules->resume_after)) {
            node->drain.acted_at = 0;
            if (trusted)
                set_failure(cluster, node, NULL);
            continue;
        }
        if (node->drain.acted_at && node->drain.acted_at >= history->began_at &&
            node->drain.acted_to_drain == (fault != NULL) &&
            now - node->drain.acted_at < repeat_after)
            continue;
        if (fault && !take_from_cap(history, rules, now)) {
            plan.held_back++;
            struct drain_words words = drain_words_of(rules->cordon);
            set_failure(cluster, node,
                        arena_printf(arena, "it is not %s yet, because %ss_per_hour is reached",
                                     words.drained, words.drain));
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
