/* Forgets the nodes that have been silent for `forget_after`, and sooner those whose places under
 * `max_nodes` live nodes have taken. One that holds a claim or that a scheduler lists is kept.
 *
 * Silence is timed on the listening clock, which stands still while the aggregator is stopped or
 * behind, and carries on from one run to the next. */
#pragma once
#include "core/query/forget.h"

/* The cluster is looked through in passes, a few nodes at each tick. Starts zeroed. */
struct gone_nodes {
    mono_ns ticked_at, next_pass_at;
    size_t left; /* The nodes before this position are still to be looked at. */
    /* The longest silence of a node that may be forgotten, in this pass and in the last. */
    mono_ns longest, last_longest;
};

void gone_nodes_tick(struct gone_nodes *gone, struct claim_service *claims,
                     struct change_feed *feed, mono_ns now);
