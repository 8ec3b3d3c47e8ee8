/* Compares each node with its peers. Whenever some node's hardware has changed, or a node has come
 * or gone, a survey counts the fresh nodes and then gives each its findings. It does a little at a
 * time, and leaves the result in the nodes, so no query or report waits for it. */
#pragma once
#include "core/cluster/cluster.h"
#include "core/findings/peers.h"
#include "wire/report.h"

/* Starts zeroed. */
struct fleet {
    enum {
        FLEET_RESTING,
        FLEET_COUNTING,
        FLEET_JUDGING,
    } phase;
    mono_ns next_look_at;
    char last_node[MAX_NODE_NAME_BYTES + 1]; /* The last to have its turn in this phase, or "". */
    struct peers peers;                      /* While it rests, only the count is left. */
};

/* A node whose findings change becomes urgent. */
void fleet_tick(struct fleet *fleet, struct cluster *cluster, mono_ns now);
void fleet_clear(struct fleet *fleet);
