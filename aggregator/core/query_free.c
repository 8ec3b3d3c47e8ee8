/* `free`: what could be granted now, and why the rest could not. */
#include "core/handlers.h"
#include "core/obstacle.h"
#include "core/tally.h"

struct count {
    struct arena *arena;
    const struct allocation *allocation;
    struct filter filter;
    struct tally tally;
    struct reason_counts left_out;
    Pb__FreeReply *reply;
};

/* With one_sharing, a node gives shares of one GPU only: the one that has some in use, if there is
 * one, and else any, of which the largest is the most. */
static const struct row *sharing_row(const struct node *node, const bool *counted)
{
    const struct row *best = NULL;
    for (const struct row *row = node->rows; row < node->rows + node->n_rows; row++) {
        if (row->one_sharing && row->shares_used)
            return row;
        if (row->one_sharing && counted[row - node->rows] && (!best || row->shares > best->shares))
            best = row;
    }
    return best;
}

static void count_kind(struct count *count, struct kind *kind)
{
    const struct node *node = kind->example;
    const struct standing *standing = &kind->standing;
    bool counted[MAX_DEVICES];
    const char *of_node = node_obstacle(node, count->allocation, &count->filter);
    for (size_t i = 0; i < node->n_rows; i++) {
        enum filter_verdict verdict = filter_judge(&count->filter, &node->rows[i], standing);
        const char *reason = verdict == FILTER_OTHER_TYPE
                                 ? NULL
                                 : row_obstacle(&node->rows[i], standing, of_node, verdict);
        if (reason)
            reason_counts_add(count->arena, &count->left_out, reason, kind->count);
        counted[i] = verdict != FILTER_OTHER_TYPE && !reason;
    }

    const struct row *sharing = sharing_row(node, counted);
    for (size_t i = 0; i < node->n_rows; i++) {
        const struct row *row = &node->rows[i];
        if (!counted[i])
            continue;
        struct tally_key key = {.type = row->type, .simulated = node->inventory->simulated};
        PB_COPY(&key, row, memory_bytes);
        tally_add(&count->tally, &key, kind, row,
                  row->one_sharing && row != sharing ? 0 : row->shares - row->shares_used);
        if (!row->has_busy_percent && !row->processes_complete && !row->shares_used)
            count->reply->load_unknown += kind->count;
    }
}

static Pb__FreeGroup *describe_group(struct arena *arena, const struct tally_group *group)
{
    Pb__FreeGroup *out = PB_NEW(arena, free_group);
    out->type = (char *)group->key.type;
    PB_COPY(out, &group->key, memory_bytes);
    PB_SET(out, whole, group->free);
    PB_SET(out, shard, group->shard);
    PB_SET(out, mps, group->mps);
    PB_SET(out, most_per_node, group->most_per_node);
    out->nodes = hostlist_fold_sorted(arena, group->nodes);
    out->has_simulated = out->simulated = group->key.simulated;
    return out;
}

Pb__FreeReply *answer_free(const struct query *query, const Pb__FreeRequest *request)
{
    Pb__FreeReply *reply = PB_NEW(query->arena, free_reply);
    struct count count = {.arena = query->arena,
                          .allocation = view_allocation(query->view),
                          .tally = {.arena = query->arena},
                          .reply = reply};
    if (!query_filter(query, request->filter, &count.filter))
        return NULL;

    struct census census = census_take(query, &count.filter, false);
    for (size_t i = 0; i < census.n_kinds; i++)
        count_kind(&count, census_kind(&census, i));
    tally_finish(&count.tally, &census);
    reply->not_counted = reason_counts_sort(&count.left_out);
    reply->n_not_counted = count.left_out.count;

    reply->has_whole = reply->has_shard = reply->has_mps = reply->has_load_unknown = true;
    for (size_t i = 0; i < count.tally.n_groups; i++) {
        const struct tally_group *group = count.tally.groups[i];
        reply->whole += group->free;
        reply->shard += group->shard;
        reply->mps += group->mps;
        PB_ADD(query->arena, reply, groups, describe_group(query->arena, group));
    }
    if (count.tally.n_groups)
        PB_SET(reply, age_ms, count.tally.oldest_ms);
    const struct allocation *allocation = count.allocation;
    if (allocation && !allocation->failure)
        PB_SET(reply, allocation_age_ms,
               (uint64_t)((query->now - allocation->polled_at) / MILLISECOND));
    return reply;
}
