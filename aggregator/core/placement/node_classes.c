#include "core/placement/node_classes.h"

#define SLOTS 4096 /* With more classes than half of this, the rest are taken singly. */

struct slot {
    uint64_t hash;
    struct node_class *node_class; /* NULL for one that the filter leaves out. */
    bool used;
};

static bool asks_for_more_than_facts(const struct filter *filter)
{
    const Pb__Filter *given = filter->given;
    return given->has_max_busy_percent || given->has_min_free_memory_bytes || given->held ||
           filter_names_holders(filter);
}

static struct node_class *add_class(struct read_context context, const struct filter *filter,
                                    struct node_classes *classes, size_t position)
{
    struct node *node = classes->nodes.items[position];
    if (classes->count == position)
        node_list_prefetch(classes->nodes, position);
    if (filter->partitions.count && !filter_takes_partition(filter, node))
        return NULL;
    struct node_class *node_class = ARENA_NEW(context.arena, struct node_class);
    node_class->example = node;
    node_class->status = read_context_status(context, node);
    filter_adjust_status(filter, &node_class->status);
    node_class->status.age_ms = 0;
    ARENA_APPEND(context.arena, classes->items, classes->count, node_class);
    return node_class;
}

static bool is_named(const struct filter *filter, struct node_list nodes, size_t position)
{
    return !filter->nodes ||
           (nodes.summaries[position].aliased
                ? filter_takes_node(filter, nodes.items[position])
                : hostlist_contains(filter->nodes, node_list_name(nodes, position)));
}

static uint64_t read_settings_hash(struct node_list nodes, size_t position)
{
    if (position + 8 < nodes.count)
        prefetch(&nodes.items[position + 8]->settings_class_hash);
    return nodes.items[position]->settings_class_hash;
}

static inline __attribute__((always_inline)) struct node_classes
find_classes(struct read_context context, const struct filter *filter, bool singly,
             bool by_settings)
{
    const struct policy *policy = cluster_policy(context.cluster);
    struct node_classes classes = {.nodes = cluster_nodes(context.cluster)};
    classes.class_of = arena_alloc(context.arena, classes.nodes.count * sizeof(*classes.class_of));
    singly = singly || asks_for_more_than_facts(filter);
    size_t n_slots = 2, used = 0;
    while (!singly && n_slots < SLOTS && n_slots < 2 * classes.nodes.count)
        n_slots *= 2;
    struct slot *slots = arena_alloc(context.arena, n_slots * sizeof(*slots));

    for (size_t n = 0; n < classes.nodes.count; n++) {
        const struct node_summary *summary = &classes.nodes.summaries[n];
        if (filter->labels)
            node_list_prefetch_labels(classes.nodes, n);
        if (!is_named(filter, classes.nodes, n) ||
            !filter_takes_labels(filter, classes.nodes.items[n]))
            continue;
        uint64_t hash = summary->class_hash + node_summary_is_stale(summary, policy, context.now);
        hash += by_settings ? read_settings_hash(classes.nodes, n) : 0;
        struct slot *slot = singly || summary->contested ? NULL : &slots[hash & (n_slots - 1)];
        while (slot && slot->used && slot->hash != hash)
            slot = slot == slots ? &slots[n_slots - 1] : slot - 1;

        struct node_class *node_class =
            slot && slot->used ? slot->node_class : add_class(context, filter, &classes, n);
        if (slot && !slot->used && 2 * used++ < n_slots)
            *slot = (struct slot){hash, node_class, true};
        if (!node_class)
            continue;
        classes.class_of[n] = node_class;
        node_class->count++;
        node_class->has_age = node_class->has_age || !summary->restored;
        if (!summary->restored &&
            node_summary_age_ms(summary, context.now) > node_class->status.age_ms)
            node_class->status.age_ms = node_summary_age_ms(summary, context.now);
    }
    return classes;
}

struct node_classes node_classes_find(struct read_context context, const struct filter *filter,
                                      bool singly)
{
    return find_classes(context, filter, singly, false);
}

struct node_classes node_classes_find_by_settings(struct read_context context,
                                                  const struct filter *filter)
{
    return find_classes(context, filter, false, true);
}
