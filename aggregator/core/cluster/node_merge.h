/* Runs the GRES merge for a node, which gives each of its GPUs an index, a type and shares. */
#pragma once
#include "core/cluster/node.h"

/* Nothing of `policy` is kept. The node's records are kept in `table`. */
void node_merge(struct node *node, const struct policy *policy, struct shared_records **table);
