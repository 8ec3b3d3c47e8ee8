/* Works out a node's labels. Where sources give the same name, the first of these wins: the
 * aggregator's rules, the agent's settings, the allocation source, and the NVLink clique. */
#pragma once
#include "core/cluster/node.h"

/* Call it once the node is allocated. Unless `merged`, only the source's labels can differ. */
void node_labels_refresh(struct node *node, const struct policy *policy, bool merged);
