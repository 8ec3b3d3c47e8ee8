/* The rows of a table of metrics, and the labels and values of their samples. */
#pragma once
#include "wire/message.h"

#define PERCENT 0.01
#define TABLE(rows) rows, ARRAY_LEN(rows)

/* A metric's samples. Each has the message that holds its value, and its labels, each of which
 * starts with a comma. */
struct metrics_series {
    struct metrics_sample {
        const ProtobufCMessage *message;
        const char *labels;
    } * items;
    size_t count;
};

struct metric {
    const char *name;
    /* Lists its samples for a Gpu, a Nic or a Reply. */
    struct metrics_series (*list)(struct arena *arena, const void *source);
    const char *field; /* A path in a sample's message. With NULL, the value is 1. */
    double scale;
    const char *help;
};

/* The metrics that come from the reply to one query. One with pages can have only one metric. */
struct metrics_summary {
    const char *query;
    const struct metric *metrics;
    size_t n_metrics;
};

struct metrics_format {
    const char *name;
    const struct metrics_summary *summaries;
    size_t n_summaries;
    const struct metric *metrics; /* Of each GPU. */
    size_t n_metrics;
    const char *(*identify)(struct arena *arena, const Pb__Gpu *gpu); /* The GPU's own labels. */
    const struct metric *adapter_metrics;
    size_t n_adapter_metrics;
};

/* Returns false if the value is unknown. */
bool metrics_value(const struct metric *metric, const ProtobufCMessage *message, double *out);

/* Takes names and values in turn. A label whose value is NULL is left out. */
#define LABELS(arena, ...)                                                                         \
    metrics_spell_labels(arena, (const char *[]){__VA_ARGS__},                                     \
                         ARRAY_LEN(((const char *[]){__VA_ARGS__})))
const char *metrics_spell_labels(struct arena *arena, const char *const *words, size_t count);

static inline void series_add(struct arena *arena, struct metrics_series *series,
                              const void *message, const char *labels)
{
    ARENA_APPEND(arena, series->items, series->count, (struct metrics_sample){message, labels});
}

static inline struct metrics_series series_of_one(struct arena *arena, const void *message,
                                                  const char *labels)
{
    struct metrics_series series = {0};
    series_add(arena, &series, message, labels);
    return series;
}

/* A stale GPU has only its state, its age and its holders, since there may be very many. */
static inline bool metrics_is_stale(const Pb__Gpu *gpu)
{
    return gpu->reason == PB__REASON__REASON_STALE;
}
