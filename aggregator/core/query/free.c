/* `free`: what could be granted now, and why the rest could not. */
#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/placement/reason_counts.h"
#include "core/query/aggregate.h"
#include "core/query/handlers.h"

struct count {
    struct arena *arena;
    struct filter filter;
    struct aggregate aggregate;
    struct reason_counts left_out;
    Pb__FreeReply *reply;
};

static bool gives_more(const struct gpu *a, const struct gpu *b)
{
    int order = COMPARE(a->facts.shares, b->facts.shares);
    order = order ? order : text_compare(b->type, a->type);
    return order ? order > 0 : a->facts.memory_bytes > b->facts.memory_bytes;
}

static void count_class(struct count *count, struct node_class *node_class)
{
    const struct node *node = node_class->example;
    struct availability offers[MAX_DEVICES];
    /* Any idle one_sharing GPU could give its shares, but only one at a time, so one is counted. */
    const struct gpu *sharing = NULL;
    for (size_t i = 0; i < node->n_gpus; i++) {
        const struct gpu *gpu = &node->gpus[i];
        enum filter_verdict verdict = filter_judge(&count->filter, gpu, &node_class->status);
        offers[i] = availability_of(gpu, &node_class->status);
        offers[i].obstacle = filter_obstacle(offers[i], verdict);
        if (offers[i].obstacle && verdict != FILTER_OTHER_TYPE)
            reason_counts_add(count->arena, &count->left_out, offers[i].obstacle,
                              node_class->count);
        if (!offers[i].obstacle && gpu->facts.one_sharing && offers[i].shares &&
            (!sharing || gives_more(gpu, sharing)))
            sharing = gpu;
    }

    for (size_t i = 0; i < node->n_gpus; i++) {
        const struct gpu *gpu = &node->gpus[i];
        if (offers[i].obstacle)
            continue;
        struct aggregate_key key = {.names.type = gpu->type, .simulated = node->facts.simulated};
        PB_COPY(&key, &gpu->facts, memory_bytes);
        aggregate_add(&count->aggregate, &key, node_class, gpu, &offers[i],
                      gpu->facts.one_sharing && gpu != sharing ? 0 : offers[i].shares);
        if (!gpu->facts.use.has_busy_percent && !gpu->facts.use.processes_complete &&
            !gpu_is_held(gpu))
            count->reply->load_unknown += node_class->count;
    }
}

static Pb__FreeGroup *describe_group(struct arena *arena, const struct aggregate_group *group)
{
    Pb__FreeGroup *out = PB_NEW(arena, free_group);
    out->type = (char *)group->key.names.type;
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
    struct count count = {
        .arena = query->arena, .aggregate = {.arena = query->arena}, .reply = reply};
    if (!query_filter(query, request->filter, &count.filter))
        return NULL;
    count.filter.caller = request->user;
    count.filter.caller_groups = hash_map_of_words(query->arena, request->groups);

    struct node_classes classes = node_classes_find(query_context(query), &count.filter, false);
    for (size_t i = 0; i < classes.count; i++)
        count_class(&count, node_classes_get(&classes, i));
    aggregate_finish(&count.aggregate, &classes);
    reply->not_counted = reason_counts_sort(&count.left_out);
    reply->n_not_counted = count.left_out.count;

    reply->has_whole = reply->has_shard = reply->has_mps = reply->has_load_unknown = true;
    for (size_t i = 0; i < count.aggregate.n_groups; i++) {
        const struct aggregate_group *group = count.aggregate.groups[i];
        reply->whole += group->free;
        reply->shard += group->shard;
        reply->mps += group->mps;
        PB_ADD(query->arena, reply, groups, describe_group(query->arena, group));
    }
    if (count.aggregate.n_groups)
        PB_SET(reply, age_ms, count.aggregate.oldest_ms);
    mono_ns known_at = alloc_known_at(query->alloc);
    if (known_at != ALLOC_ALWAYS_CURRENT)
        PB_SET(reply, allocation_age_ms, (uint64_t)((query->now - known_at) / MILLISECOND));
    return reply;
}
