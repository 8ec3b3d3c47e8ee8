/* Limits the memory that unusually large nodes take together, since max_nodes of them would be far
 * more than any machine has. A node counts with its largest reports until it is forgotten. */
#pragma once
#include "core/cluster/cluster.h"

/* Starts zeroed. */
struct large_nodes {
    struct large_node *by_name;
    uint64_t bytes;
    mono_ns tidied_at;
};

void large_nodes_clear(struct large_nodes *large);

/* Fails with ERR_INVALID if there is no room for the report. */
MUST_USE bool large_nodes_admit(struct large_nodes *large, const struct cluster *cluster,
                                const struct report *report, mono_ns now, struct error *err);
