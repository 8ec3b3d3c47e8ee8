/* A query's filter, checked and ready to apply. */
#pragma once
#include "core/cluster/cluster.h"
#include "core/cluster/hash_map.h"
#include "core/placement/availability.h"

struct filter {
    const struct hostlist *nodes;        /* NULL for all. */
    struct strings partitions;           /* Without repeats. */
    const struct label_selector *labels; /* NULL for all. */
    struct strings users;
    struct hash_map user_keys, job_keys; /* Sets, as in struct holder_keys. Empty for all. */
    struct type_filter *types;           /* NULL for all. */
    const Pb__Filter *given;
    const char *caller; /* With this, partitions that are closed to that user do not count. */
    struct hash_map caller_groups;
    bool for_claim;  /* What is planned for other claims counts as held. */
    bool unclaimed;  /* Unclaimed use matches as a holder does. */
    uint64_t waiter; /* As in struct node_status. */
};

enum filter_verdict {
    FILTER_MATCH,
    FILTER_OTHER_TYPE,
    FILTER_UNMEASURED, /* It sets a condition on something that is not known. */
    FILTER_MISMATCH,
};

/* Refuses a list with commas that is given but names nothing. A program that has joined no ids
 * must not get everybody's jobs. */
MUST_USE bool filter_check_list(const char *name, const char *list, struct error *err);

/* `given` may be NULL, and is borrowed. Fails with ERR_INVALID, or with ERR_REFUSED if it asks
 * about names that are hidden. */
MUST_USE bool filter_compile(struct arena *arena, const Pb__Filter *given, bool hide_names,
                             struct filter *out, struct error *err);

/* The first tests the name, the labels and the partitions. */
bool filter_takes_node(const struct filter *filter, const struct node *node);
bool filter_takes_partition(const struct filter *filter, const struct node *node);

static inline bool filter_takes_labels(const struct filter *filter, const struct node *node)
{
    return !filter->labels || label_selector_matches(filter->labels, node->labels.list);
}

/* Tests the name and the labels of a node that may no longer be known, and then has no labels. */
bool filter_takes_name(const struct filter *filter, const struct cluster *cluster,
                       const char *name);

/* The same as filter_takes_node, but it mostly reads only the node's summary. */
bool filter_takes_listed(const struct filter *filter, struct node_list nodes, size_t position);

/* False if none of the node's GPUs can match, because of what the filter asks of holders. */
bool filter_may_take_holders(const struct filter *filter, const struct node_summary *summary);

static inline bool filter_names_holders(const struct filter *filter)
{
    return filter->user_keys.count || filter->job_keys.count;
}

/* Whether it sets a condition on a GPU's state or measurements. */
static inline bool filter_judges_state(const struct filter *filter)
{
    const Pb__Filter *given = filter->given;
    return given->n_states || given->n_reasons || given->has_max_busy_percent ||
           given->has_min_free_memory_bytes;
}

/* `names_hash` is the GPU's. The GPU itself is read only for the first of each kind. */
bool filter_takes_type(const struct filter *filter, const struct gpu *gpu, uint64_t names_hash);
bool filter_takes_keys(const struct filter *filter, const struct holder_keys *keys);

static inline bool filter_takes_holder(const struct filter *filter, const struct holder *holder)
{
    return !filter_names_holders(filter) || filter_takes_keys(filter, &holder->keys);
}

enum filter_verdict filter_judge(const struct filter *filter, const struct gpu *gpu,
                                 const struct node_status *status);

/* Why the GPU cannot be granted under the filter, as a word for users, or NULL if it can. */
const char *filter_obstacle(struct availability availability, enum filter_verdict verdict);

/* Blocks the node if no job can start there in the partitions that the filter and its caller have,
 * though one may in another. */
void filter_adjust_status(const struct filter *filter, struct node_status *status);
