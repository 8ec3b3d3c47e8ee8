/* Sorts the nodes that a filter takes into classes with equal facts, so that a query judges only
 * one node of each. A cluster has thousands of nodes, but few classes. */
#pragma once
#include "core/placement/filter.h"
#include "core/placement/read_context.h"

struct node_class {
    struct node *example;
    struct node_status status; /* The example's, with the age of the oldest node. */
    uint32_t count;
    bool has_age; /* False if none of its nodes has reported since the aggregator started. */
    void *data;   /* For the caller's own use. */
};

struct node_classes {
    struct node_list nodes;
    struct node_class **class_of; /* For each node. NULL if the filter leaves it out. */
    struct node_class **items;
    size_t count;
};

/* With `singly`, each node is a class of its own. Pass it whenever the answer depends on more than
 * the facts. It is implied if the filter asks about measurements or holders. */
struct node_classes node_classes_find(struct read_context context, const struct filter *filter,
                                      bool singly);

/* The nodes of a class then also have equal gpu_settings. */
struct node_classes node_classes_find_by_settings(struct read_context context,
                                                  const struct filter *filter);

/* The class at `index`, for a loop over all of them. */
static inline struct node_class *node_classes_get(const struct node_classes *classes, size_t index)
{
    if (classes->count == classes->nodes.count)
        node_list_prefetch(classes->nodes, index);
    return classes->items[index];
}
