/* Describes one user's idle unclaimed use of one GPU, for `idle`. */
#pragma once
#include "core/cluster/node_summary.h"
#include "core/usage/usage_request.h"

/* NULL if one of its processes has worked on another GPU meanwhile, unless the request takes what
 * is partly idle. People end the processes that `idle` lists. */
Pb__Usage *idle_unclaimed_describe(struct arena *arena, const struct usage_request *request,
                                   const char *node_name, const struct node_summary *node,
                                   const struct holder_summary *use, uint64_t idle_ms);
