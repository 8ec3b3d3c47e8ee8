/* The settings of the history. */
#pragma once
#include "base/config.h"

struct history_options {
    bool enabled;
    mono_ns step;              /* Of the series. */
    mono_ns keep, keep_series; /* The first is for jobs and sums. */
    uint64_t max_bytes;
    mono_ns simulated_past; /* How long a past a new simulated node is given. */
};

/* Reads the group `history`. Errors are left in the configuration. */
struct history_options history_options_read(struct config_group *root);
bool history_options_equal(const struct history_options *a, const struct history_options *b);
