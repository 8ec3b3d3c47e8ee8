/* What usage/recorder.c keeps in each node and GPU until it has recorded it. Both start zeroed.
 * Times are in milliseconds of the monotonic clock, except for the start of a step. */
#pragma once
#include "base/clock.h"

struct recorder;

struct node_meter {
    struct recorder *recorder; /* NULL until that has seen the node. */
    int64_t sampled_ms;
    int64_t silent_until_ms; /* Its holders' time until then is recorded as not watched. */
    int64_t counted_from_ms; /* The GPUs' time in service is since then. */
    int64_t step_start_ms;   /* Their other sums belong to this step of the wall clock. */
    mono_ns recorded_at;
};

/* As in struct card_sample. */
struct gpu_meter {
    uint64_t peak_memory;
    uint32_t covered_ms, load_ms, power_ms;
    float percent_ms, watt_ms;
    struct service_sums {
        uint32_t ms;
        float unheld_ms, unattributed_ms, unattributed_busy_ms; /* See USE_CAPACITY. */
    } service;
};
