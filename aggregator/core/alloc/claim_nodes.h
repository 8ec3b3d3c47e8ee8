/* The nodes that take claims beside a scheduler, unless that has them too. */
#pragma once
#include "core/alloc/source.h"

static inline bool claim_nodes_has_name(const struct alloc *alloc, const char *name)
{
    const struct hostlist *names = cluster_policy(alloc->cluster)->claim_nodes;
    return names && hostlist_contains(names, name);
}

static inline bool claim_nodes_has(const struct alloc *alloc, const struct node *node)
{
    return claim_nodes_has_name(alloc, node->name) ||
           claim_nodes_has_name(alloc, node->inventory->node);
}
