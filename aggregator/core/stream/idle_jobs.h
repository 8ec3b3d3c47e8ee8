/* The events `idle` and `working`. A job turns idle when the query `idle` would list it, and works
 * again when a report shows work on one of its GPUs. An unknown load is neither.
 *
 * A scan finds the idle jobs and marks their nodes. Each event then goes out with its node's next
 * report, so that thousands of them do not come in one turn of the loop. */
#pragma once
#include "core/cluster/hash_map.h"
#include "core/placement/read_context.h"

/* Starts zeroed. */
struct idle_jobs {
    struct arena *arena;    /* Of the latest scan. */
    struct hash_map by_job; /* Those that it found, and those that were idle and have not worked. */
    mono_ns scan_at;
};

void idle_jobs_clear(struct idle_jobs *jobs);

/* Scans if that is due, and sets `has_idle_job` in the published nodes. */
void idle_jobs_tick(struct idle_jobs *jobs, const struct alloc *alloc, mono_ns now);

/* For a node with `has_idle_job`, whose other changes have been published. Gives a change that has
 * only these events, or NULL if there are none. */
Pb__Change *idle_jobs_review(struct idle_jobs *jobs, struct read_context context,
                             const struct node *node);
