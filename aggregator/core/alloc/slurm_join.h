/* Works out which of Slurm's jobs holds which of a node's GPUs. Slurm's index of a GPU is its
 * position among the merged records, so that is how a job finds its card. */
#pragma once
#include "core/alloc/other_holders.h"
#include "core/alloc/slurm_snapshot.h"
#include "core/cluster/node.h"

/* `slurm` is the node's entry in the snapshot, or NULL if it has none. `others` has one for each
 * GPU. */
void slurm_join(struct node *node, const struct slurm_node *slurm,
                const struct slurm_snapshot *snapshot, const struct other_holders *others);
