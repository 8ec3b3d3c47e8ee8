/* When to drain a node and when to resume it. A running slurmd never notices a lost GPU, and keeps
 * placing jobs on it. */
#pragma once
#include "core/alloc/drain.h"
#include "core/cluster/cluster.h"

/* Call it after each poll, and then until the history's `next_node` is 0. An action is not repeated
 * for a node within `repeat_after`. */
struct drain_plan slurm_drain_plan(struct arena *arena, struct cluster *cluster,
                                   const struct drain_rules *rules, drain_finder *find,
                                   struct drain_history *history, mono_ns repeat_after,
                                   mono_ns now);

/* The action's `reason` says why it failed. It is a finding until the action is no longer due. */
void slurm_drain_note_failure(struct cluster *cluster, const struct drain_action *action);
