/* Sorts the nodes that a filter takes into kinds that are alike for counting, so that a query
 * judges one node of each. A cluster has thousands of nodes, but few kinds. */
#pragma once
#include "core/handlers.h"

struct kind {
    struct node *example;
    struct standing standing; /* The example's, with the age of the oldest. */
    uint32_t count;
    bool dated;    /* False if none has reported since the aggregator started. */
    void *verdict; /* The query's own. */
};

struct census {
    struct node_list nodes;
    struct kind **kind_of; /* For each node. NULL if the filter leaves it out. */
    struct kind **kinds;
    size_t n_kinds;
};

/* With `singly`, each node is a kind of its own. So it is if the filter asks after load or holders.
 */
struct census census_take(const struct query *query, const struct filter *filter, bool singly);

/* The kind at `index`, for a loop over all. */
static inline struct kind *census_kind(const struct census *census, size_t index)
{
    if (census->n_kinds == census->nodes.count)
        node_list_prefetch(census->nodes, index);
    return census->kinds[index];
}
