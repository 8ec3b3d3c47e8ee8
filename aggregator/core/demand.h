/* What a request asks of each node, as written for Slurm's --gres. */
#pragma once
#include "core/handlers.h"

#define MAX_PLACES 10000
#define MAX_DEMAND_ITEMS 16

struct demand_item {
    const char *type; /* NULL for any. */
    uint64_t count;
};

struct demand {
    Pb__ShareKind kind; /* UNSPECIFIED for whole GPUs. */
    struct demand_item *items;
    size_t n_items;

    struct filter filter;
    uint32_t nodes;
    uint64_t max_age_ms;
    bool least_loaded, span, near;
    bool exact_types; /* As Slurm has it. Else a type also matches by whole words. */
};

/* `request` is borrowed. Fails with ERR_INVALID. */
MUST_USE bool demand_compile(const struct query *query, const Pb__FitRequest *request,
                             struct demand *out);

/* Whether the row is of a type that both the item and the filter take. */
bool demand_takes(const struct demand *demand, const struct demand_item *item,
                  const struct row *row);
