/* What subscribers know of one node, kept as digests, and the change that brings them up to date.
 */
#pragma once
#include "core/handlers.h"

struct told_row {
    uint64_t identity, allocation, faults_total, disabled;
    struct row_state state;
};

/* Starts zeroed. */
struct told {
    uint64_t revision; /* Of the node's last change. The journal sets it. */
    bool joined, stale;
    uint64_t version, rival; /* What the node had when it was last looked at. */

    struct told_row *rows;
    char **ids; /* Of those rows, in one block with their texts. */
    size_t n_rows;
    struct bytes findings; /* A ProblemsReply without durations. Owned. */
};

void told_free(struct told *told); /* Accepts NULL. */

/* Whether told_update may have something to do. */
bool told_may_be_behind(const struct told *told, const struct node *node,
                        const struct standing *standing);

/* The change, with its events but no epoch or revisions, or NULL if there is none. It borrows from
 * the node. */
Pb__Change *told_update(struct told *told, const struct query *query, const struct node *node);

/* The last change of a node that is being forgotten. */
Pb__Change *told_farewell(const struct told *told, struct arena *arena, const struct node *node);
