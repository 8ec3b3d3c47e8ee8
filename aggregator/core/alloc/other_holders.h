/* Those who hold a scheduler's GPU without its knowing: the pods of a second scheduler, and claims
 * from before the node was the scheduler's. Their shares are not the scheduler's, so they keep the
 * whole GPU. */
#pragma once
#include "core/alloc/grants.h"
#include "core/cluster/node.h"

struct other_holders {
    struct holder *items;
    size_t count;
    bool unknown; /* There may be more. */
};

/* `all` has one for each of the node's GPUs. Claims must come last. */
void other_holders_add_claims(struct arena *arena, const struct node *node,
                              struct grant_list grants, struct other_holders *all);
