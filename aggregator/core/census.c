#include "core/census.h"

#define SLOTS 4096 /* With more shapes than half of this, the rest are taken singly. */

struct slot {
    uint64_t shape;
    struct kind *kind; /* NULL for one that the filter leaves out. */
    bool used;
};

static bool asks_for_more_than_shape(const struct filter *filter)
{
    const Pb__Filter *given = filter->given;
    return given->has_max_busy_percent || given->has_min_free_memory_bytes || given->held ||
           filter->users.count || filter->jobs.count;
}

static struct kind *add_kind(const struct query *query, const struct filter *filter,
                             struct census *census, size_t position)
{
    struct node *node = census->nodes.items[position];
    const struct glance *glance = &census->nodes.glances[position];
    if (filter->partitions.count && !filter_takes_partition(filter, node))
        return NULL;
    struct kind *kind = ARENA_NEW(query->arena, struct kind);
    kind->example = node;
    /* Most nodes need not be read yet. */
    if (glance->contested || view_allocation(query->view))
        kind->standing = query_standing(query, node);
    kind->standing.age_ms = 0;
    kind->standing.stale = glance_is_stale(glance, view_policy(query->view), query->now);
    ARENA_APPEND(query->arena, census->kinds, census->n_kinds, kind);
    return kind;
}

static bool is_named(const struct filter *filter, struct node_list nodes, size_t position)
{
    return !filter->nodes ||
           (nodes.glances[position].aliased
                ? filter_takes_node(filter, nodes.items[position])
                : hostlist_contains(filter->nodes, node_list_name(nodes, position)));
}

struct census census_take(const struct query *query, const struct filter *filter, bool singly)
{
    const struct policy *policy = view_policy(query->view);
    struct census census = {.nodes = view_nodes(query->view)};
    census.kind_of = arena_alloc(query->arena, census.nodes.count * sizeof(*census.kind_of));
    singly = singly || asks_for_more_than_shape(filter);
    size_t n_slots = 2, used = 0;
    while (!singly && n_slots < SLOTS && n_slots < 2 * census.nodes.count)
        n_slots *= 2;
    struct slot *slots = arena_alloc(query->arena, n_slots * sizeof(*slots));

    for (size_t n = 0; n < census.nodes.count; n++) {
        const struct glance *glance = &census.nodes.glances[n];
        if (!is_named(filter, census.nodes, n))
            continue;
        uint64_t shape = glance->shape + glance_is_stale(glance, policy, query->now);
        struct slot *slot = singly || glance->contested ? NULL : &slots[shape & (n_slots - 1)];
        while (slot && slot->used && slot->shape != shape)
            slot = slot == slots ? &slots[n_slots - 1] : slot - 1;

        struct kind *kind = slot && slot->used ? slot->kind : add_kind(query, filter, &census, n);
        if (slot && !slot->used && 2 * used++ < n_slots)
            *slot = (struct slot){shape, kind, true};
        if (!kind)
            continue;
        census.kind_of[n] = kind;
        kind->count++;
        kind->dated = kind->dated || !glance->restored;
        if (!glance->restored && glance_age_ms(glance, query->now) > kind->standing.age_ms)
            kind->standing.age_ms = glance_age_ms(glance, query->now);
    }
    return census;
}
