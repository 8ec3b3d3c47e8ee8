/* Sums up what jobs and users hold and use. Every answer about a job's load or idleness comes from
 * here. The cost is one pass over the summaries of the holders, and a second for idle jobs. */
#pragma once
#include "core/alloc/source.h"
#include "core/placement/filter.h"

enum usage_grouping {
    USAGE_BY_JOB,
    USAGE_BY_USER,
    USAGE_TOTAL, /* One group, which is named after its lowest job id. */
};

struct usage_request {
    const struct filter *filter; /* It must have `held`. */
    enum usage_grouping grouping;
    bool only_idle; /* Counts a GPU only if it has been idle for `idle_for_ms`. */
    uint64_t idle_for_ms;
    bool partly; /* With `only_idle`, keeps the jobs that also hold GPUs that are not counted. */
    bool list_gpus, hide_names;

    /* A group is on the page that has its first node, so a token gives no job's or user's name. */
    const char *page_token;
    size_t page_size;
};

struct usage_result {
    Pb__Usage **groups; /* In order of their first node. */
    size_t n_groups;
    char *next_page_token;
    const struct holder *lowest; /* For USAGE_TOTAL: the holder that the group is named after. */

    /* These cover all the pages. */
    uint32_t holders; /* On the GPUs that the filter takes, idle or not. */
    uint32_t not_judged, gpus_unknown;
    uint32_t gpus_hidden; /* Held, at least in part, by a job that the scheduler does not show. */
    bool has_age_ms;
    uint64_t age_ms;
};

/* The result lives in `arena`, and borrows from the cluster. */
struct usage_result usage_compute(struct arena *arena, const struct alloc *alloc,
                                  const struct usage_request *request, mono_ns now);
