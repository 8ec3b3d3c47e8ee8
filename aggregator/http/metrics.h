/* What /metrics holds, as tables. A new metric is one row in metrics.c. */
#pragma once
#include "wire/message.h"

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

/* "gpuroll" or "dcgm". Fails with ERR_INVALID. */
const struct metrics_format *metrics_find_format(const char *name, struct error *err);

/* Returns false if the value is unknown. */
bool metrics_value(const struct metric *metric, const ProtobufCMessage *message, double *out);

bool metrics_is_counter(const struct metric *metric);

/* An adapter's own labels. */
const char *metrics_identify_adapter(struct arena *arena, const Pb__NodeAdapters *node,
                                     const Pb__Nic *nic);
