/* When to drain or cordon a node, and when to undo that. A running slurmd never notices a lost GPU,
 * and keeps placing jobs on it. A device plug-in notices only some faults. */
#pragma once
#include "core/alloc/drain.h"
#include "core/cluster/cluster.h"

/* Plans for the nodes of one scheduler. Call it after each poll, and then until the history's
 * `next_node` is 0. An action is not repeated for a node within `repeat_after`. */
struct drain_plan drain_plan_make(struct arena *arena, struct cluster *cluster,
                                  const struct drain_rules *rules, drain_finder *find,
                                  struct drain_history *history, mono_ns repeat_after, mono_ns now);

/* The action's `reason` says why it failed. It is a finding until the action is no longer due. */
void drain_plan_note_failure(struct cluster *cluster, const struct drain_action *action);
