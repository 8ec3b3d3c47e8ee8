/* Judges holders by their mean load, for `idle` with `below_percent`. */
#pragma once
#include "core/cluster/node_summary.h"
#include "core/usage/usage_request.h"

/* Whether its mean over the request's time is below the request's limit, and was measured for at
 * least half of that time. `percent` then becomes that mean. */
bool low_load_judge(struct arena *arena, const struct usage_request *request, const char *node_name,
                    const struct node_summary *node, const struct holder_summary *holder,
                    double *percent);

/* Whether the user's unclaimed use is low, or has long been idle, on each GPU of the node. */
bool low_load_on_whole_node(struct arena *arena, const struct usage_request *request,
                            const char *node_name, const struct node_summary *node, uint64_t user);
