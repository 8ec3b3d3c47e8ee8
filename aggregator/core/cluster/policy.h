/* The settings that the core works by. */
#pragma once
#include "base/clock.h"
#include "gres/merge.h"
#include "wire/labels.h"
#include "wire/use.h"

struct claim_limit {
    const char *user; /* NULL for everyone. */
    bool has_gpus;
    uint64_t gpus;
    mono_ns max_ttl; /* 0 for no limit. */
};

struct claim_limits {
    struct claim_limit *items; /* The first that matches applies. */
    size_t count;
};

#define MAX_LABEL_RULES 4096

struct label_rule {
    const struct hostlist *nodes; /* NULL for all. */
    struct labels labels;
};

struct label_rules {
    struct label_rule *items; /* For each name, the first that gives it to a node applies. */
    size_t count;
};

struct policy {
    uint64_t stale_intervals; /* A node is stale after this many of its own intervals. */
    const char *name;         /* This aggregator's host and address, for people. */
    bool authority;           /* Grant and drain even for agents that report to others too. */
    bool elected;             /* The authority is elected in a shared store instead. */
    bool hide_names;          /* Hide users and jobs from readers and on the stream. */
    bool private_jobs;        /* The scheduler hides them too, so hide them from all but admins. */
    uint64_t max_nodes;       /* 0 for no limit. */
    mono_ns forget_after;     /* How long a node may be silent. 0 keeps every node for good. */
    mono_ns claim_grace;      /* Added to each lease at a restart. */
    const struct hostlist *claim_nodes; /* Those that take claims beside a scheduler, or NULL. */
    struct strings claim_for_others;    /* The callers that may, besides admins. */
    struct claim_limits limits;
    struct label_rules label_rules;
    struct use_rules use;
    struct gres_config gres;

    /* While the aggregator is behind, how long a report may wait for its turn; otherwise 0. It is
     * no setting, so its owner changes it without a word to the core. */
    mono_ns backlog;

    /* The scheduler's files as they are on disk, or NULL. If they do not parse, `gres` has the last
     * ones that did, and `refused` says what is wrong. */
    Pb__ConfFiles *gres_files, *scheduler_files;
    const struct gres_note *refused;
};
