/* What subscribers were last sent about one node, kept mostly as hashes. */
#pragma once
#include "core/placement/availability.h"
#include "core/stream/holder_changes.h"

struct published_gpu {
    uint64_t hash; /* Of all that its message is made from, but for measurements. */
    /* These tell which events a change is. The first is 0 for a GPU that is not yet published. */
    uint64_t identity_hash, allocation_hash, faults_total;
    struct availability state;
    struct published_jobs jobs;
};

/* Starts zeroed. */
struct published_node {
    uint64_t revision; /* Of the node's last change. The change feed sets it. */
    bool joined, stale;
    bool delayed;                 /* It is stale, but only because the aggregator is behind. */
    bool has_idle_job;            /* It belongs to idle_jobs.c. */
    uint64_t version, rival_hash; /* What the node had when it was last reviewed. */

    struct action_list *actions;  /* The change feed owns them. */
    struct holder_changes claims; /* Yet to be published. The change feed lends them. */

    struct published_gpu *gpus;
    char **ids; /* Of those GPUs, in one block with their texts. */
    size_t n_gpus;
    uint64_t labels_hash;
    struct bytes findings;  /* A ProblemsReply without durations. Owned. */
    uint64_t findings_hash; /* Equal for nodes with like findings, and 0 for none. */
};
