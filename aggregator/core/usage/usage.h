/* Sums up what jobs and users hold and use. Every answer about a job's load or idleness comes from
 * here. The cost is one pass over the summaries of the holders, and a second for idle jobs. */
#pragma once
#include "core/alloc/source.h"
#include "core/usage/usage_request.h"

struct usage_result {
    Pb__Usage **groups; /* In order of their first node. */
    size_t n_groups;
    Pb__Usage **unclaimed; /* With `only_idle`. Otherwise such use is in its user's group. */
    size_t n_unclaimed;
    char *next_page_token;
    const struct holder *lowest; /* For USAGE_TOTAL: the holder that the group is named after. */

    /* These cover all the pages. */
    uint32_t holders; /* On the GPUs that the filter takes, idle or not, and unclaimed use. */
    uint32_t not_judged, gpus_unknown;
    uint32_t gpus_hidden; /* Held, at least in part, by a job that the scheduler does not show. */
    bool has_age_ms;
    uint64_t age_ms;
};

/* The result lives in `arena`, and borrows from the cluster. */
struct usage_result usage_compute(struct arena *arena, const struct alloc *alloc,
                                  const struct usage_request *request, mono_ns now);
