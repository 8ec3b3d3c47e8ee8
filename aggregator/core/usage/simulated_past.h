/* Makes up what a simulated node did before it first reported, for demonstrations, tests and the
 * benchmark. All of it is marked as simulated. The node's name is the seed. */
#pragma once
#include "core/usage/records.h"

struct past_shape {
    int64_t length_ms;
    int64_t step_ms;    /* Of the samples. With 0 there are none. */
    int64_t typical_ms; /* How long a job and the pause after it take, on average. */
    uint32_t users;
};

#define DEMO_PAST_USERS 9
#define DEMO_PAST_JOB_MS (MS_PER_DAY / 3)

/* The batch's samples are in order of time, and each covers its whole step. Its records borrow from
 * `node`. */
struct history_batch *simulated_past(const struct simulated_node *node, struct past_shape shape);
