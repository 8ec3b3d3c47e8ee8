/* The lines of a view, summed from the mirror. They hold copies, so they outlast its changes. */
#pragma once
#include "cli/top/history.h"
#include "cli/top/search.h"

enum subject {
    SUBJECT_NODE,
    SUBJECT_JOB,
    SUBJECT_USER,
    SUBJECT_PROBLEM,
};

/* Each is taken over the GPUs that give it, and is NAN if none does. */
enum figure {
    FIGURE_GPUS, /* For a job or user, those held whole. */
    FIGURE_FREE,
    FIGURE_UNAVAILABLE,
    FIGURE_IDLE, /* Held, and under 1% busy. */
    FIGURE_SHARES,
    FIGURE_NODES,
    FIGURE_JOBS,
    FIGURE_BUSY,
    FIGURE_MEMORY,
    FIGURE_POWER,
    FIGURE_HEAT,
    FIGURE_AGE,
    FIGURE_INDEX,
    FIGURES,
};

enum label {
    LABEL_KEY, /* Tells it from the other lines, from one frame to the next. */
    LABEL_NAME,
    LABEL_NODE, /* The first, if there are several. */
    LABEL_GPU,  /* An id. */
    LABEL_TYPE,
    LABEL_USER,
    LABEL_STATE,
    LABEL_MESSAGE,
    LABEL_FIX,
    LABELS,
};

struct line_item {
    const char *labels[LABELS];
    double figures[FIGURES];
    struct strings nodes; /* For a job or a problem. */
    uint32_t n_busy;      /* How many figures the mean is of. */
    uint32_t position;    /* In order of node. */
    bool simulated, jobs_hidden;
};

struct listing {
    struct line_item **items;
    size_t count;
};

struct source {
    const struct gpuroll_watch *watch;
    const struct history *history;
    struct search search;
    mono_ns now;
};

/* A line for each node, job, user or problem. */
struct listing listing_of(struct arena *arena, const struct source *source, enum subject subject);

/* The GPUs behind the line with this key. */
struct listing listing_of_gpus(struct arena *arena, const struct source *source,
                               enum subject subject, const char *key);

struct totals {
    size_t nodes, stale, simulated, gpus, errors, warnings;
    size_t states[PB__STATE__STATE_FREE + 1];
    double busy_percent, memory_used_bytes, memory_bytes, power_watts;
    double age_ms; /* Of the oldest report among the nodes that are not stale. */
};

/* Of all that is watched, whatever the search. */
struct totals listing_totals(const struct source *source);
