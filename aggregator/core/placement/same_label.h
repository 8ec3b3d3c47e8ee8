/* Sorts nodes by their value of one label, for a request whose nodes must all have the same. It
 * leaves the classes whole, so that the GPUs are still judged once for each class. */
#pragma once
#include "core/placement/node_classes.h"

struct label_value {
    uint64_t hash;

    /* These start at zero, and are for the caller to count in. */
    uint32_t n_possible, n_fitting, n_ranked;
    struct node **busy;
    size_t n_busy;
};

struct same_label {
    struct label_value **value_of; /* For each node. NULL if it is in no class. */
    struct label_value **values;
    size_t n_values;
    uint32_t n_lacking;
};

/* Takes the nodes that lack the label out of their classes, of which some may end up empty. */
struct same_label same_label_sort(struct arena *arena, struct node_classes *classes,
                                  const char *name);

/* The hash of the node's value, or 0 if it lacks the label. */
uint64_t same_label_hash(const struct node *node, const char *name);
