/* Puts the controller's allocation on a node's rows. Slurm's index is a position among the merged
 * records, so that is how it finds its card. */
#pragma once
#include "core/node.h"

/* `allocation` is NULL where no scheduler runs. The node borrows from it until the next join. */
void node_join(struct node *node, const struct allocation *allocation);

/* A simulated node says itself who holds its GPUs. */
void row_take_simulated_holder(struct row *row, const Pb__GpuLoad *load, mono_ns now);
