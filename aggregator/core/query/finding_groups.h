/* Gathers the findings of many nodes, with like ones folded together. When one cause hits the whole
 * cluster, the findings are worked out for one node, and the others are known to have the same by
 * what the stream last published of them. */
#pragma once
#include "core/cluster/hash_map.h"
#include "core/placement/read_context.h"

/* Starts zeroed but for the context. */
struct finding_groups {
    struct read_context context;
    struct finding_group **items;
    size_t count;
    struct hash_map by_finding, by_published;
};

void finding_groups_add_node(struct finding_groups *groups, struct node_list nodes,
                             size_t position);

/* The finding must name one node. */
void finding_groups_add(struct finding_groups *groups, Pb__Finding *finding);

/* Adds one finding for each group, in the order of findings_fold. `out` must have none yet. */
void finding_groups_finish(struct finding_groups *groups, Pb__ProblemsReply *out);
