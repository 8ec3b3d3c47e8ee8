/* The lines of a view. They come from the mirror, but the figures of a job or a user are the
 * aggregator's. A line holds copies, so it stays valid when the mirror changes. */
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
    FIGURE_UNCLAIMED,
    FIGURE_FREE,
    FIGURE_UNAVAILABLE,
    FIGURE_IDLE, /* GPUs that are held or used, and idle. */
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
    LABEL_KEY, /* Identifies the line from one frame to the next. */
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
    bool simulated;
    bool filtered_out; /* The search matches none of its GPUs. */
};

struct listing {
    struct line_item **items;
    size_t count;
};

struct source {
    const struct gpuroll_watch *watch;
    struct history *history;
    const struct usage *usage;
    struct search search;
    mono_ns now;
};

/* A line for each node, job, user or problem. */
struct listing listing_of(struct arena *arena, const struct source *source, enum subject subject);

/* The GPUs of the line with this key. */
struct listing listing_of_gpus(struct arena *arena, const struct source *source,
                               enum subject subject, const char *key);

struct totals {
    size_t nodes, stale, simulated, gpus, held, errors, warnings;
    size_t states[PB__STATE__STATE_FREE + 1];
    double busy_percent, memory_used_bytes, memory_bytes, power_watts;
    double age_ms; /* Of the oldest report among the nodes that are not stale. */
};

/* Counts all that is watched, whatever the search is. */
struct totals listing_totals(const struct source *source);
