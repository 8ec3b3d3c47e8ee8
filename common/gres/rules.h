/* A node's records where no gres.conf speaks for it: every detected GPU is a sharing record, and
 * the aggregator's `sharing` rules give the shared ones. */
#pragma once
#include "gres/hardware.h"
#include "gres/hostlist.h"
#include "gres/record.h"

struct sharing_rule {
    const char *model;            /* A substring of the model or type. NULL matches any. */
    const struct hostlist *nodes; /* NULL matches every node. */
    const char *kind;             /* NULL leaves the GPU unshared. */
    uint64_t count;               /* For each GPU. */
    struct gres_source source;
};

/* The first that matches a GPU wins. */
struct sharing_rules {
    struct sharing_rule *items;
    size_t count;
};

/* The node's merged records. An integrated GPU beside a discrete one gets none, unless a rule
 * for it names its model. Returns false after a fatal note. */
MUST_USE bool gres_merge_rules(struct gres_work *work, const struct gres_node *node,
                               const struct sharing_rules *rules, struct gres_list *out);

/* Just the sharing records of that. */
struct gres_list gres_gpus_as_detected(struct gres_work *work, const struct gres_node *node,
                                       const struct sharing_rules *rules);
