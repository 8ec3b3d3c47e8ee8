/* What Slurm's controller said at one poll. */
#pragma once
#include "base/arena.h"
#include "base/clock.h"
#include "core/cluster/job_alias.h"
#include "wire/labels.h"

/* One "Nodes=.. GRES=.." in what scontrol prints of a job. It may be its user's own text. */
struct slurm_job_line {
    const char *nodes, *gres;
};

struct slurm_job {
    uint64_t id;       /* The raw id. That of an array's last task also names the whole array. */
    const char *label; /* As squeue shows it, and safe for scancel: "17", "17_3" or "17+1". */
    const char *sluid; /* NULL before Slurm 26.05. */
    const char *user;
    const char *nodes;                      /* A host list. */
    const char *name, *account, *partition; /* Each may be NULL. */
    mono_ns run_time;
    mono_ns time_limit; /* 0 if it has none. */
    mono_ns ends_by;    /* When its time limit runs out. 0 if it has none, or is suspended. */
    bool ended, holds;  /* Both are false while it waits. */
    bool suspended;
    bool finishing;    /* It is being cleaned up, and its GPUs may have gone to the next job. */
    const char *start; /* Tells a requeued job's runs apart. NULL if squeue did not give it. */
    bool described; /* `sluid` and `lines` have been read, with no other job's text among them. */
    struct slurm_job_line *lines;
    size_t n_lines;
};

/* What a job has on one node. Users' own text is mixed into Slurm's output, so there can be several
 * readings, of which exactly one is true. */
struct slurm_holding {
    const struct slurm_job *job;
    struct strings readings; /* Each like "gpu:a100:1(IDX:0)". */
};

/* An amount of host memory. It is not set if `bytes` is 0. */
struct slurm_memory {
    uint64_t bytes;
    bool per_cpu; /* Otherwise it is for each node. */
};

/* The cluster has these, and each partition may have its own. 0 is for one that is not set. */
struct slurm_job_limits {
    uint64_t default_cpus_per_gpu, default_bytes_per_gpu;
    struct slurm_memory default_memory, max_memory;
};

/* From `scontrol show config`. */
struct slurm_settings {
    bool known;
    bool allocates_memory;
    bool allocates_threads; /* And not whole cores. */
    bool labels_jobs;       /* Every job has an MCS label, and shares a node only with its like. */
    bool private_jobs;      /* PrivateData hides jobs from other users. */
    bool admins_use_any_reservation; /* 26.05 lets them, and 22.05 does not. */
    const char *slurm_user;
    struct slurm_job_limits limits;
};

/* A limit is 0 where there is none. */
struct slurm_partition {
    const char *name;
    bool up, is_default;
    struct strings groups; /* AllowGroups. Empty for all. */
    bool root_only, no_root, needs_reservation;
    bool whole_nodes, one_user_per_node;
    uint64_t jobs_per_cpu; /* OverSubscribe=FORCE:N */
    uint64_t min_nodes, max_nodes, max_cpus_per_node, max_cpus_per_socket;
    mono_ns default_time, max_time;
    struct slurm_job_limits limits;
};

struct slurm_reservation {
    const char *name;
    mono_ns starts_at, ends_at;
    struct strings users, groups;
    bool users_denied; /* `users` lists who may not use it. */
    bool flexible;     /* Its jobs may run outside it. */
    bool maintenance, overlaps;
};

/* What a reservation has of one node. */
struct slurm_reserved {
    const struct slurm_reservation *reservation;
    uint64_t cpus; /* 0 for the whole node. */
};

struct slurm_features {
    const char *text; /* ActiveFeatures, or NULL. */
    struct labels labels;
    const char *left_out; /* Why one of them is no label, or NULL. */
};

struct slurm_node {
    const char *name;
    const char *host, *address; /* NodeHostName and NodeAddr. Either may be NULL. */
    struct strings state;       /* In lower case: "mixed", "drain". */
    struct strings partitions;
    struct slurm_features features;
    const char *gres, *gres_used;
    const char *reason;               /* NULL if it has none. */
    const char *unschedulable_reason; /* From slurm_node_unschedulable_reason. */
    bool completing, planned;
    bool powered_down; /* Or on its way down or up. */
    /* Who has it to themselves, by --exclusive=user or --exclusive=mcs. Either may be NULL. */
    const char *owner, *mcs_label;
    bool has_cpus, has_memory;
    uint64_t cpus, memory_bytes; /* All that jobs can get. */
    uint64_t free_cpus, free_memory_bytes;
    uint64_t sockets, threads_per_core;
    struct slurm_reserved *reserved; /* Now or later. */
    size_t n_reserved;
    struct slurm_holding *holdings;
    size_t n_holdings;
    struct job_aliases job_aliases;
    const char *last_busy; /* LastBusyTime, or NULL. */
    bool jobs_outdated;    /* Its use has changed since the jobs were listed. */
};

struct slurm_snapshot {
    struct arena *arena;
    mono_ns polled_at; /* When the poll began. */
    /* Why the poll failed, or NULL. A failed poll has no nodes or jobs. */
    const char *failure;
    bool pending;             /* It only stands in for the first poll, which has not ended yet. */
    unsigned version;         /* Of the newest slurmd, as in gres/version.h. */
    struct slurm_node *nodes; /* By name. */
    size_t n_nodes;
    struct slurm_job *jobs; /* By id. Queued jobs are not asked for. */
    size_t n_jobs;
    struct slurm_partition *partitions; /* By name. */
    size_t n_partitions;
    const struct slurm_reservation **reservations; /* Those that the poller may see. */
    size_t n_reservations;
    struct slurm_settings settings;
    struct strings machines; /* For slurm_snapshot_mentions. */
};

struct slurm_snapshot *slurm_snapshot_new(mono_ns polled_at);
void slurm_snapshot_free(struct slurm_snapshot *snapshot); /* Accepts NULL. */

/* Appends a copy of a job, and returns it. */
struct slurm_job *slurm_snapshot_add_job(struct slurm_snapshot *snapshot,
                                         const struct slurm_job *job);

/* Copies what scontrol said of a job. */
void slurm_job_copy_details(struct arena *arena, struct slurm_job *to,
                            const struct slurm_job *from);

/* Sorts the nodes and jobs, which the two look-ups below need. */
void slurm_snapshot_sort(struct slurm_snapshot *snapshot);
struct slurm_node *slurm_snapshot_node(const struct slurm_snapshot *snapshot, const char *name);
struct slurm_job *slurm_snapshot_job(const struct slurm_snapshot *snapshot, uint64_t id);

/* These return NULL if there is none of that name. The first needs slurm_snapshot_sort too. */
const struct slurm_partition *slurm_snapshot_partition(const struct slurm_snapshot *snapshot,
                                                       const char *name);
const struct slurm_reservation *slurm_snapshot_reservation(const struct slurm_snapshot *snapshot,
                                                           const char *name);

/* Whether a node has this name, host name or address, or a job runs there. Case and domain are
 * ignored. The first function prepares for the second, once the snapshot is complete. */
void slurm_snapshot_list_machines(struct slurm_snapshot *snapshot);
bool slurm_snapshot_mentions(const struct slurm_snapshot *snapshot, const char *machine);

/* Why its state lets no job start there: "powered_down", "drained", "down" or "reserved". Otherwise
 * NULL. */
const char *slurm_node_unschedulable_reason(const struct slurm_node *node);

/* Whether it is drained, and for no reason but ours. */
bool slurm_node_is_our_drain(const struct slurm_node *node);

/* Whether no admin has drained it, set it down or asked for a reboot. */
bool slurm_node_is_untouched(const struct slurm_node *node);
