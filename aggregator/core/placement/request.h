/* What a request asks of each node, parsed from the text of a --gres option. */
#pragma once
#include "core/alloc/job_needs.h"
#include "core/placement/filter.h"
#include "core/placement/named_gpus.h"
#include "core/placement/read_context.h"

#define MAX_PLACES 10000
#define MAX_REQUEST_ITEMS 16

struct gres_request_item {
    const char *type; /* NULL for any. */
    uint64_t count;
};

/* What the limit of the one who asks allows on nodes that take claims, in parts of WHOLE_GPU. */
struct allowance {
    bool limited;
    uint64_t most, left;
};

struct gres_request {
    Pb__ShareKind kind; /* UNSPECIFIED for whole GPUs. */
    struct gres_request_item *items;
    size_t n_items;

    struct filter filter;
    struct named_gpus named; /* Empty for any. */
    uint64_t min_size_bytes; /* Of each GPU. */
    struct allowance allowance;
    struct job_needs needs; /* On a node that a scheduler lists. */
    uint32_t nodes;
    const char *same; /* The label of which they must have one value, or NULL. */
    uint64_t max_age_ms;
    bool least_loaded, span, near;
    bool exact_types; /* Otherwise a type also matches by whole words. */
    bool for_claim;   /* Only nodes that take claims are considered. */
};

/* `request` is borrowed. Fails as filter_compile does. */
MUST_USE bool gres_request_compile(struct read_context context, const Pb__FitRequest *request,
                                   struct gres_request *out, struct error *err);

/* `waiter` is 0 unless the request is in the queue. */
void gres_request_for_claim(struct gres_request *gres, uint64_t waiter);

static inline bool gres_request_books(const struct gres_request *gres)
{
    return gres->kind == PB__SHARE_KIND__SHARE_KIND_MEMORY;
}

/* Whether a new load can change the answer although it changes no fact. */
static inline bool gres_request_reads_measurements(const struct gres_request *gres)
{
    const Pb__Filter *given = gres->filter.given;
    return gres_request_books(gres) || gres->max_age_ms != UINT64_MAX ||
           given->has_max_busy_percent || given->has_min_free_memory_bytes;
}

/* Whether nodes with equal facts can differ in it. It may matter which of their GPUs is which. */
static inline bool gres_request_reads_more_than_facts(const struct gres_request *gres)
{
    return gres->n_items > 1 || gres->named.count || gres_request_reads_measurements(gres);
}

/* Whether the GPU is named, if any is, and of a type that both the item and the filter take. */
bool gres_request_takes(const struct gres_request *gres, const struct gres_request_item *item,
                        const struct node *node, const struct gpu *gpu);
