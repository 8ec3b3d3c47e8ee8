/* Puts the controller's allocation on a node's rows. Slurm's index is a position among the merged
 * records, so that is how it finds its card. */
#pragma once
#include "core/node.h"

/* The node borrows from `allocation` until the next join. */
void node_join(struct node *node, const struct allocation *allocation);

/* Copies them. One that stays keeps its measurements. */
void row_set_holders(struct row *row, const struct holder *holders, size_t count);

/* A simulated node says itself who holds its GPUs. True if that has changed. */
bool row_take_simulated_holder(struct row *row, const Pb__GpuLoad *load, mono_ns now);
