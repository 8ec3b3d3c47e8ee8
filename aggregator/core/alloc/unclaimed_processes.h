/* Decides which processes are unclaimed use. A process that could be a holder's is not. */
#pragma once
#include "core/cluster/node.h"

/* `known_at` is when the node's source last learnt who holds its GPUs. */
void unclaimed_processes_find(struct node *node, const Pb__Load *load,
                              const struct use_rules *rules, mono_ns known_at);
