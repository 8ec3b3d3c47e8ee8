/* What a query asks of usage_compute. */
#pragma once
#include "core/placement/filter.h"
#include "core/usage/records.h"

enum usage_grouping {
    USAGE_BY_JOB,
    USAGE_BY_USER,
    USAGE_TOTAL, /* One group, which is named after its lowest job id. */
};

struct usage_request {
    const struct filter *filter; /* It must have `held`. It says whether unclaimed use counts. */
    enum usage_grouping grouping;
    bool only_idle; /* Counts a GPU only if it has been idle for `idle_for_ms`. */
    uint64_t idle_for_ms;
    /* With this, a GPU also counts if its holder's mean over that time is below `below_percent`. */
    const struct history_question *past;
    double below_percent;
    bool partly; /* With `only_idle`, keeps the jobs that also hold GPUs that are not counted. */
    bool list_gpus, hide_names;

    /* A group is on the page that has its first node, so a token gives no job's or user's name. */
    const char *page_token;
    size_t page_size;
};
