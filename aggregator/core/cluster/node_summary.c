#include "core/cluster/node_summary.h"

#include <string.h>

static struct holder_summary identify(const struct node *node, size_t g, const struct holder *list,
                                      uint32_t h)
{
    const struct gpu *gpu = &node->gpus[g];
    const struct holder *holder = &list[h];
    return (struct holder_summary){
        .keys = holder->keys,
        .names_hash = gpu->facts.names_hash,
        .shares = holder->shares,
        .started_at = holder->started_at,
        .ends_by = holder->ends_by,
        .holder = h,
        .gpu = (uint16_t)g,
        .allocation_unknown = gpu->facts.allocation_unknown,
        .has_extra_age = gpu->facts.use.extra_age_ms > 0,
        .is_part = holder->keys.whole_job != holder->keys.job && strchr(holder->job, '+'),
        .unclaimed = holder->source->is_unclaimed,
    };
}

static void copy_identities(struct node_summary *summary, const struct node *node)
{
    size_t before = node_summary_count_all(summary);
    summary->n_holders = summary->n_unclaimed = summary->gpus_unknown = summary->gpus_hidden = 0;
    for (size_t g = 0; g < node->n_gpus; g++) {
        summary->n_holders += (uint32_t)node->gpus[g].n_holders;
        summary->n_unclaimed += (uint32_t)node->gpus[g].n_unclaimed;
    }
    size_t count = node_summary_count_all(summary);
    if (count != before || !summary->holders)
        summary->holders =
            xrealloc(summary->holders, count ? count * sizeof(*summary->holders) : 1);

    struct holder_summary *holders = summary->holders, *unclaimed = holders + summary->n_holders;
    for (size_t g = 0; g < node->n_gpus; g++) {
        const struct gpu *gpu = &node->gpus[g];
        summary->gpus_unknown += gpu->facts.allocation_unknown;
        summary->gpus_hidden += gpu->facts.holder_hidden && !gpu->facts.allocation_unknown;
        for (uint32_t h = 0; h < gpu->n_holders; h++)
            *holders++ = identify(node, g, gpu->holders, h);
        for (uint32_t u = 0; u < gpu->n_unclaimed; u++)
            *unclaimed++ = identify(node, g, gpu->unclaimed, u);
    }
}

static void copy_figures(struct node_summary *summary)
{
    for (size_t i = 0; i < node_summary_count_all(summary); i++) {
        struct holder_summary *copy = &summary->holders[i];
        const struct holder *holder = node_summary_holder(summary, copy);
        copy->part = (float)gpu_part_of(&summary->gpus[copy->gpu], holder);
        PB_COPY(copy, holder, busy_percent);
        PB_COPY(copy, holder, recent_busy_percent);
        PB_COPY(copy, holder, memory_bytes);
        if (copy->unclaimed) {
            PB_COPY(copy, holder, idle_ms);
            copy->started_at = holder->started_at; /* It can start anew with no other change. */
        } else {
            PB_COPY(copy, &summary->gpus[copy->gpu], idle_ms);
            copy->idle_ms = holder->suspended ? 0 : copy->idle_ms;
        }
    }
}

/* What changes only with the node's version. */
static void copy_state(struct node_summary *summary, const struct node *node)
{
    summary->version = node->version;
    summary->class_hash = node->class_hash;
    summary->gpus = node->gpus;
    summary->n_gpus = (uint16_t)node->n_gpus;
    summary->interval_ms = node->inventory->interval_ms;
    summary->aliased = node->aliased;
    summary->simulated = node->facts.simulated;
    if (strlen(node->name) < sizeof(summary->name))
        memcpy(summary->name, node->name, strlen(node->name) + 1);
    copy_identities(summary, node);
}

void node_summary_refresh(struct node_summary *summary, const struct node *node,
                          const struct policy *policy)
{
    summary->sampled_at = node->sampled_at;
    summary->restored = node->restored;
    summary->contested =
        agent_sessions_rival(&node->sessions, policy->stale_intervals, node->sampled_at) != NULL;
    summary->unreviewed =
        summary->unreviewed || summary->contested || summary->version != node->version;
    if (summary->version != node->version)
        copy_state(summary, node);
    copy_figures(summary);
}

void node_summary_clear(struct node_summary *summary)
{
    free(TAKE(summary->holders));
    summary->n_holders = summary->n_unclaimed = 0;
}
