/* Invented nodes. What a node has and does follows from the seed, its number and how many steps it
 * has taken, so a fleet is the same however it is split among processes. */
#pragma once
#include "sim/node.h"

struct sim_node sim_node_make(struct arena *arena, uint64_t seed, uint64_t number, size_t n_gpus,
                              uint32_t working_percent);
Pb__Inventory *sim_node_inventory(struct arena *arena, const struct sim_node *node);

/* Moves the node on by one interval. */
Pb__Load *sim_node_step(struct arena *arena, struct sim_node *node, uint64_t interval_ms);
