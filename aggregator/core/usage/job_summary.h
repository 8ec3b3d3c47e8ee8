/* Sums up one job's past, GPU by GPU, and says in plain words what it wasted. */
#pragma once
#include "core/usage/day_use.h"

#define JOB_SPARKLINE_PARTS 32

struct job_gpu {
    struct gpu_label label;
    uint64_t shares;
    int64_t span_ms; /* For how long it was held, whatever the part. */
    struct use_sums sums;
    struct card_sums card;
};

/* Starts zeroed, but for the first three. The sparkline runs between those two times. */
struct job_summary {
    struct arena *arena;
    wall_ms start, end;

    struct job_gpu **gpus;
    size_t n_gpus;
    struct hash_map by_id;
    struct use_sums sums, parts[JOB_SPARKLINE_PARTS];
};

/* The label's texts are borrowed. */
void job_summary_add(struct job_summary *summary, const struct gpu_label *label,
                     const struct day_use *use);

/* Sets the figures of a job's total. The second function also sets what it held, and where. */
void job_summary_describe(const struct job_summary *summary, Pb__Usage *total);
void job_summary_describe_holding(const struct job_summary *summary, Pb__Usage *total);

/* Adds the sparkline, the advice and each GPU's usage. With `list_gpus` it makes the rows too. */
void job_summary_fill(struct job_summary *summary, bool list_gpus, Pb__JobOutput *reply);
