/* An allocation source says who holds a node's GPUs, what stops new work there, what is wrong, how
 * old its knowledge is, and whether claims can be granted. Each node has exactly one. A source
 * keeps no state of its own: its inputs are in `struct alloc`. */
#pragma once
#include "core/alloc/grants.h"
#include "core/alloc/job_needs.h"
#include "core/cluster/cluster.h"

/* The inputs of all the sources. Only this folder reads a scheduler's. */
struct alloc {
    struct cluster *cluster;
    struct slurm_snapshot *slurm;        /* The latest poll. NULL unless Slurm is polled. */
    struct slurm_snapshot *slurm_answer; /* The latest that did not fail, or NULL. */
    /* While a poll is being applied, the nodes that are outdated still follow the first of these.
     * They are what the two above were, or NULL. */
    struct slurm_snapshot *slurm_before, *slurm_answer_before;
    struct kube_cache *kubernetes; /* NULL unless it is watched. */
    struct kubernetes_round {      /* Nodes that are due to be updated from it. */
        bool due, for_all;         /* Without the second, only its own are. */
        size_t next;
    } kubernetes_round;
    struct grants grants;
    bool recovering;      /* See claims/recovery.h. */
    bool claims_in_doubt; /* These two come from claims/replica.h. */
    bool several_aggregators;
    struct job_cache *jobs; /* Look-ups of single jobs. Queries add to it. */

    /* These belong to twins.c. */
    struct twin_key *watched_cards, *kernels;
    mono_ns newest_agent_at; /* The latest start of any agent. */
};

/* What a source knows of the job that a process says it belongs to. */
enum alloc_job_state {
    ALLOC_JOB_UNKNOWN, /* It is alive, or nothing can be said. */
    ALLOC_JOB_NONE,    /* It is in none, or in a pod that may never have had the GPU. */
    ALLOC_JOB_ABSENT,  /* The source does not list it, but it may be newer than that list. */
    ALLOC_JOB_ENDED,
};

/* No job, pod or claim can have nodes of two pools. */
enum alloc_pool {
    POOL_CLAIMS,
    POOL_SLURM,
    POOL_KUBERNETES,
    POOLS,
};

/* A node as its scheduler has it, for deciding whether to drain or resume it. */
struct drain_view {
    bool untouched, ours;       /* It is in service; it is out of service because we said so. */
    uint64_t present, expected; /* GPUs. The second is 0 if it is not known. */
};

#define ALLOC_ALWAYS_CURRENT INT64_MAX
#define ALLOC_NEVER INT64_MAX

struct alloc_source {
    /* Whether the node is this source's. The first source in alloc.c that says so gets it. */
    bool (*covers)(const struct alloc *alloc, const struct node *node);

    /* Sets each GPU's holders and its facts `held_whole`, `shares_used` and `allocation_unknown`.
     * It may also set the node's `allocation` and `facts.allocation`, which have just been cleared.
     * `allocation.labels` is how a source gives the node labels. */
    void (*apply)(const struct alloc *alloc, struct node *node);

    /* Why claims are refused on its nodes, or NULL if they can be granted. */
    const char *claim_refusal;
    enum alloc_pool pool;
    bool runs_pods; /* Its jobs are pods, and it says itself how GPUs are shared. */

    /* Any of the rest may be NULL. */

    /* Sees each load, for a source that learns of holders from the agent. */
    void (*take_load)(struct node *node, const Pb__Load *load);

    /* When its knowledge was gathered, or ALLOC_ALWAYS_CURRENT if it has none that could age.
     * That is for one node, or with NULL the oldest for any. */
    mono_ns (*known_at)(const struct alloc *alloc, const struct node *node);

    /* With this, processes are checked against their jobs. */
    enum alloc_job_state (*job_state)(const struct node *node, const Pb__Process *process);

    /* Gives how long a job ran, if it is known to have ended. */
    bool (*find_run_time)(const struct node *node, const struct holder *holder, mono_ns *out);

    /* A source that sets a node's fact `scheduled` has these two. See alloc.h. */
    struct job_obstacle (*find_obstacle)(const struct node *node, const struct job_needs *needs,
                                         mono_ns start, bool emptied);
    mono_ns (*jobs_end_by)(const struct node *node);

    /* Adds what it knows of the node to the reply of the `node` query. */
    void (*describe)(const struct node *node, struct arena *arena, bool hide_names,
                     Pb__NodeReply *out);

    /* With this, its nodes can be drained. It returns false while it does not know the node. */
    bool (*view_for_drain)(const struct node *node, struct drain_view *out);

    /* These add findings: of one node, of the nodes among `wanted` for which it has GPUs but no
     * agent reports, and of its own failure. `wanted` is NULL for all nodes. */
    void (*check_node)(const struct alloc *alloc, const struct node *node, struct arena *arena,
                       Pb__ProblemsReply *out);
    void (*check_unreported)(const struct alloc *alloc, const struct hostlist *wanted,
                             struct arena *arena, Pb__ProblemsReply *out);
    void (*check_self)(const struct alloc *alloc, struct arena *arena, Pb__ProblemsReply *out);
};
