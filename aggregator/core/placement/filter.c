#include "core/placement/filter.h"

#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/cluster/hash.h"
#include "core/cluster/unclaimed.h"

/* The list may be long and a cluster has few kinds of GPU, so each kind is judged once. */
struct type_filter {
    struct arena *arena;
    struct strings words;
    struct hash_map taken, refused; /* Sets of `names_hash`. */
};

static struct strings split_distinct(struct arena *arena, const char *list)
{
    struct strings all = strings_split(arena, list, ","), distinct = {0};
    struct hash_map seen = {0};
    for (size_t i = 0; i < all.count; i++)
        if (hash_map_put(arena, &seen, hash_text(0, all.items[i]), NULL))
            strings_add(arena, &distinct, all.items[i]);
    return distinct;
}

bool filter_check_list(const char *name, const char *list, struct error *err)
{
    return !list || list[strspn(list, ",")] ||
           FAIL(err, ERR_INVALID, "%s: the list is empty; leave it out to select all", name);
}

bool filter_compile(struct arena *arena, const Pb__Filter *given, bool hide_names,
                    struct filter *out, struct error *err)
{
    given = given ? given : PB_NEW(arena, filter);
    *out = (struct filter){.given = given,
                           .partitions = split_distinct(arena, given->partitions),
                           .users = strings_split(arena, given->users, ","),
                           .user_keys = hash_map_of_words(arena, given->users),
                           .job_keys = hash_map_of_words(arena, given->jobs),
                           .unclaimed = !given->held};
    /* The text is spelt as a type, so that "RTX 4090" works too. */
    struct type_filter types = {
        .arena = arena, .words = split_distinct(arena, gres_type_of_model(arena, given->type))};
    out->types = types.words.count ? arena_copy(arena, &types, sizeof(types)) : NULL;
    if (!filter_check_list("type", given->type, err) ||
        !filter_check_list("partitions", given->partitions, err) ||
        !filter_check_list("users", given->users, err) ||
        !filter_check_list("jobs", given->jobs, err))
        return false;
    if (given->max_busy_percent < 0 || given->max_busy_percent > 100)
        return FAIL(err, ERR_INVALID, "max_busy_percent must be from 0 to 100");
    if (given->labels && !(out->labels = label_selector_parse(arena, given->labels, err)))
        return FAIL_WITHIN(err, "labels");
    if (given->nodes)
        out->nodes = hostlist_parse(arena, given->nodes, err);
    if (given->nodes && !out->nodes)
        return false;
    return !hide_names || !filter_names_holders(out) ||
           FAIL(err, ERR_REFUSED, "this site hides users and jobs from readers");
}

bool filter_takes_partition(const struct filter *filter, const struct node *node)
{
    /* A node whose partitions are not known may be in any. */
    bool in_partition = !filter->partitions.count || node->facts.allocation.any_partition;
    for (size_t i = 0; !in_partition && i < node->allocation.partitions.count; i++)
        in_partition = strings_contain(filter->partitions, node->allocation.partitions.items[i]);
    return in_partition;
}

bool filter_takes_node(const struct filter *filter, const struct node *node)
{
    return filter_takes_partition(filter, node) && filter_takes_labels(filter, node) &&
           (!filter->nodes || hostlist_contains(filter->nodes, node->name) ||
            (node->aliased && hostlist_contains(filter->nodes, node->inventory->node)));
}

bool filter_takes_name(const struct filter *filter, const struct cluster *cluster, const char *name)
{
    if (filter->nodes && !hostlist_contains(filter->nodes, name))
        return false;
    if (!filter->labels)
        return true;
    const struct node *node = cluster_find(cluster, name);
    return label_selector_matches(filter->labels, node ? node->labels.list : (struct labels){0});
}

bool filter_takes_listed(const struct filter *filter, struct node_list nodes, size_t position)
{
    if (filter->labels)
        node_list_prefetch_labels(nodes, position);
    if (filter->labels || filter->partitions.count ||
        (filter->nodes && nodes.summaries[position].aliased))
        return filter_takes_node(filter, nodes.items[position]);
    return !filter->nodes || hostlist_contains(filter->nodes, node_list_name(nodes, position));
}

bool filter_takes_keys(const struct filter *filter, const struct holder_keys *keys)
{
    const struct hash_map *users = &filter->user_keys, *jobs = &filter->job_keys;
    return (!users->count || hash_map_has(users, keys->user)) &&
           (!jobs->count || hash_map_has(jobs, keys->job) || hash_map_has(jobs, keys->raw_id) ||
            hash_map_has(jobs, keys->alt_id) || hash_map_has(jobs, keys->whole_job));
}

bool filter_may_take_holders(const struct filter *filter, const struct node_summary *summary)
{
    if (filter->given->held ? summary->gpus_unknown > 0 : !filter_names_holders(filter))
        return true;
    size_t count = filter->unclaimed ? node_summary_count_all(summary) : summary->n_holders;
    for (size_t i = 0; i < count; i++)
        if (filter_takes_keys(filter, &summary->holders[i].keys))
            return true;
    return false;
}

static bool takes_holders(const struct filter *filter, const struct gpu *gpu,
                          const struct node_status *status)
{
    if (gpu->facts.allocation_unknown && filter->given->held)
        return true;
    for (size_t i = 0; i < gpu->n_holders && !gpu->facts.allocation_unknown; i++)
        if (filter_takes_holder(filter, &gpu->holders[i]))
            return true;
    for (size_t i = 0; filter->unclaimed && i < unclaimed_count(gpu, status->stale); i++)
        if (filter_takes_holder(filter, &gpu->unclaimed[i]))
            return true;
    return false;
}

bool filter_takes_type(const struct filter *filter, const struct gpu *gpu, uint64_t names_hash)
{
    struct type_filter *types = filter->types;
    if (!types || hash_map_has(&types->taken, names_hash))
        return true;
    if (hash_map_has(&types->refused, names_hash))
        return false;
    bool taken = false;
    for (size_t i = 0; !taken && i < types->words.count; i++)
        taken = text_has_words(gpu->type, types->words.items[i]);
    hash_map_put(types->arena, taken ? &types->taken : &types->refused, names_hash, NULL);
    return taken;
}

static bool takes_state(const Pb__Filter *given, struct availability state)
{
    for (size_t i = 0; i < given->n_states; i++)
        if (given->states[i] == state.state)
            return true;
    for (size_t i = 0; i < given->n_reasons; i++)
        if (state.reason && given->reasons[i] == state.reason)
            return true;
    return false;
}

enum filter_verdict filter_judge(const struct filter *filter, const struct gpu *gpu,
                                 const struct node_status *status)
{
    const Pb__Filter *given = filter->given;
    if (!filter_takes_type(filter, gpu, gpu->facts.names_hash))
        return FILTER_OTHER_TYPE;
    if ((given->n_states + given->n_reasons && !takes_state(given, availability_of(gpu, status))) ||
        ((given->held || filter_names_holders(filter)) && !takes_holders(filter, gpu, status)))
        return FILTER_MISMATCH;

    if (given->has_max_busy_percent) {
        if (status->stale || !gpu->facts.use.has_busy_percent)
            return FILTER_UNMEASURED;
        if (gpu->busy_percent > given->max_busy_percent)
            return FILTER_MISMATCH;
    }
    if (given->has_min_free_memory_bytes) {
        if (status->stale || !gpu->has_memory_used_bytes || !gpu->facts.has_memory_bytes)
            return FILTER_UNMEASURED;
        if (gpu->memory_used_bytes + given->min_free_memory_bytes > gpu->facts.memory_bytes)
            return FILTER_MISMATCH;
    }
    return FILTER_MATCH;
}

const char *filter_obstacle(struct availability availability, enum filter_verdict verdict)
{
    if (availability.obstacle || verdict == FILTER_MATCH)
        return availability.obstacle;
    return verdict == FILTER_UNMEASURED ? "unmeasured" : "filtered";
}

void filter_adjust_status(const struct filter *filter, struct node_status *status)
{
    const struct node *node = status->node;
    status->for_claim = filter->for_claim;
    status->waiter = filter->waiter;
    if (!filter->partitions.count && !(filter->caller && node->facts.allocation.limits_users))
        return;
    struct job_needs needs = {.user = filter->caller,
                              .groups = filter->caller_groups,
                              .partitions = filter->partitions,
                              .smallest = true};
    status->blocked = alloc_find_obstacle(node, &needs, 0, false).reason;
}
