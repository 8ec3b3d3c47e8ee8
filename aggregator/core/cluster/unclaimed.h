/* Unclaimed use is what one user runs on one GPU outside any job or claim that holds it. It is kept
 * as a struct holder, and emits the same records, but in the list `gpu->unclaimed`. So it never
 * changes who holds the GPU, or its state.
 *
 * It starts with the first load that shows it, and ends with the first that does not, or that
 * follows a gap. A node that falls silent ends nothing until it is back, so whoever adds up time
 * must go by the samples. `started_at` is earlier than the start record if the agent has seen the
 * processes idle since before that. */
#pragma once
#include "core/cluster/gpu.h"

/* Makes the GPU's unclaimed use that of these processes from its latest load. */
void unclaimed_set(struct gpu *gpu, const struct users_processes *processes,
                   const Pb__GpuLoad *load, mono_ns sampled_at, const struct node *node,
                   holder_sink *sink);
void unclaimed_end_all(struct gpu *gpu, const struct node *node, holder_sink *sink);

/* The unclaimed use of this user, or NULL. With `user` NULL, that of processes whose user is not
 * known. */
struct holder *unclaimed_find(const struct gpu *gpu, const char *user);

/* How many entries of `gpu->unclaimed` can be shown. Unlike a job, use is only an observation. */
static inline size_t unclaimed_count(const struct gpu *gpu, bool stale)
{
    return stale || gpu->facts.allocation_unknown ? 0 : gpu->n_unclaimed;
}
