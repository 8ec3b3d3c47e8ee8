/* One node of the cluster: its inventory, merged records, allocation and latest load. Whatever
 * changes a node runs inside cluster_update_node or cluster_take_load. */
#pragma once
#include "core/cluster/agent_sessions.h"
#include "core/cluster/gpu.h"
#include "core/cluster/node_health.h"
#include "core/cluster/policy.h"
#include "core/cluster/shared_records.h"

#include <uthash.h>

struct alloc;
struct alloc_source;
struct published_node;

/* The facts that a node's allocation source sets. */
struct __attribute__((packed)) node_allocation_facts {
    const char *unschedulable_reason; /* Why it is out of service, as a string literal, or NULL. */
    uint64_t partitions_hash;
    uint64_t obstacles_hash; /* Of what `blocked` would be in each partition alone. */
    uint8_t blocked; /* A Pb__Reason why no job can start although it is in service, or 0. */
    uint8_t pool;    /* An enum alloc_pool. */
    bool claimable;  /* This aggregator's claims are how its GPUs are handed out. */
    bool recovering; /* Claims that the store has lost are taken back before others are granted. */
    bool scheduled;  /* A scheduler lists it, and so vouches for GPUs whose use is hidden. */
    bool powered_down;  /* Its scheduler has turned it off, so its agent is not missed. */
    bool limits_users;  /* One of its partitions is closed to some users. */
    bool any_partition; /* Its scheduler has not said which partitions it is in. */
};

/* Who grants claims on a node and drains it. */
enum node_authority {
    AUTHORITY_OURS,
    AUTHORITY_PENDING,   /* It should be ours, but the agent has yet to confirm that. */
    AUTHORITY_DOUBLED,   /* Several aggregators have `authority = true`, so none acts. */
    AUTHORITY_ELSEWHERE, /* Another aggregator's, as far as is known. */
    AUTHORITY_MISSING,
};

/* All that a count may depend on beside the GPUs' own facts. Like those, it is hashed whole. */
struct __attribute__((packed)) node_facts {
    bool simulated;
    bool lacks_authority; /* Its agent reports to several aggregators, and this one may not act. */
    uint8_t authority;    /* An enum node_authority, which says why. */
    bool standalone;      /* It takes claims or pods, so a scheduler's files do not apply to it. */
    bool runs_pods;       /* Its source says how its GPUs are shared, so no sharing rule applies. */
    struct node_allocation_facts allocation;
};

/* What the allocation source says of a node, beside the facts. It is valid until the next update.
 */
struct node_allocation {
    const struct alloc *alloc;
    const struct alloc_source *source;
    const void *source_data;
    struct strings partitions; /* Those that the node is in. */
    struct job_aliases job_aliases;
    char *doubt; /* Why some GPU's allocation is unknown, or NULL. Owned. */
    /* They must pass labels_check. They are copied, so they need only outlast the update. */
    struct labels labels;
};

/* Labels are no facts, because nodes that each had their own would leave no two in one class. */
struct node_labels {
    struct labels list;   /* In order of name. It is one block with its texts, at `items`. Owned. */
    uint64_t hash;        /* 0 for none. */
    uint64_t source_hash; /* Of the allocation source's labels that went into it. */
};

/* What has been done about draining a node. A time is 0 for never. */
struct node_drain {
    mono_ns healthy_since, short_since, acted_at; /* The second is for having too few GPUs. */
    mono_ns finding_since;                        /* For having a finding that drains. */
    bool acted_to_drain;
    char *failure; /* Why the drain or resume that is due has not happened. Owned, or NULL. */
};

enum node_presence {
    NODE_PRESENT,
    NODE_GONE, /* It is silent, and may be forgotten to make room. */
    NODE_KEPT, /* It is silent but must not be forgotten, so max_nodes does not count it. */
    NODE_PRESENCES,
};

struct node {
    char *name; /* What it reports as, or the NodeName whose NodeHostname that is. */
    struct agent_sessions sessions;
    holder_sink *holder_sink;

    /* NULL until a load has arrived for an inventory. Nothing below is valid before that. */
    struct arena *inventory_arena;
    const Pb__Inventory *inventory;
    struct gpu *gpus; /* One for each device. */
    size_t n_gpus;
    struct node_facts facts;
    Pb__Device **missing; /* Cards that an earlier inventory had, and nothing has replaced. */
    size_t n_missing;
    bool aliased;          /* Its agent uses another name, which filters accept too. */
    bool restored;         /* It is from the store, and has not reported since the start. */
    bool was_restored;     /* Its latest load is its first since then. */
    bool stored;           /* The store has this node's current inventory. */
    bool scheduler_listed; /* A scheduler has listed it since it was last forgotten. */
    bool has_twin;         /* One of its GPUs is withheld, as alloc/twins.h describes. */
    bool shares_kernel;    /* An earlier node has run on its kernel. */
    bool dropped;          /* It is about to be freed. */
    uint32_t interval_ms;  /* A copy of the inventory's, so that a scan need not read that. */
    uint8_t *distances;    /* The cache of placement/topology.c. Owned, or NULL. */

    /* What the controller shows, for the merge. See struct gres_config. The text is owned. */
    char *controller_gres;
    unsigned scheduler_version;
    bool order_unknown; /* The merge cannot tell which GPU has which index in jobs. */

    struct gres_work merge;                /* Its notes say what went wrong. */
    struct gres_list records;              /* With a record for each GPU. */
    struct shared_records *shared_records; /* It keeps those alive. */
    uint64_t records_hash;
    bool merge_due;       /* An input of the merge has changed, so the next update merges again. */
    bool policy_outdated; /* It was merged under an earlier policy. That can wait a little. */

    uint8_t *load;
    size_t load_size, load_capacity;
    mono_ns sampled_at;
    mono_ns sample_gap;     /* Since the load before, or since the node was read from the store. */
    bool load_has_problems; /* The load has a finding, a condition or a foreign process. */
    uint64_t authorities_hash; /* Of the authorities that the load names, or 0 if it has no list. */
    uint64_t evidence_hash;    /* Of the parts of the load that findings are made from. */

    uint64_t class_hash;              /* Of its facts and its GPUs', whichever GPU has which. */
    uint64_t settings_class_hash;     /* The same, with each GPU's gpu_settings. */
    uint64_t state_hash;              /* Of all that its states and findings come from. */
    uint64_t version;                 /* Rises whenever those may have changed. */
    size_t position;                  /* In the cluster's list. */
    struct published_node *published; /* Belongs to the change feed. */

    struct node_allocation allocation;
    struct node_labels labels;
    struct node_health health;
    struct node_drain drain;
    struct node_meter meter;
    struct node_keep {    /* It belongs to claims/keep.c. */
        uint64_t version; /* The node's, when its GPUs were last reviewed. */
        size_t depth;     /* How many waiters decide who keeps them, or 0 if none is kept. */
    } keep;

    mono_ns silent_since;        /* On the listening clock, or 0. See query/gone_nodes.h. */
    bool silence_stored;         /* Its record in the store has that time. */
    enum node_presence presence; /* Set by cluster_set_presence. */
    UT_hash_handle hh;
};

/* What holds for all of a node's GPUs at one moment. */
struct node_status {
    const struct node *node;
    uint64_t age_ms;
    bool stale;
    bool for_claim;  /* What is planned for other claims counts as held. */
    uint64_t waiter; /* The one that asks, which may have the GPUs kept for it. Or 0. */
    const struct agent_session *rival; /* Another machine that reports under its name, or NULL. */
    Pb__Reason blocked;                /* These two start as copies of the node's facts. */
    const char *unschedulable_reason;
};

struct node *node_new(const char *name, holder_sink *sink);
void node_free(struct node *node);

/* A load from the node's current agent is applied in two steps, and the node is merged and
 * allocated between them. The first takes its inventory and conditions, and returns whether the
 * load follows on from the last one. The second judges use and measures the holders. */
bool node_begin_load(struct node *node, const struct report *report, const struct policy *policy);
void node_finish_load(struct node *node, const Pb__Load *load, bool continuous,
                      const struct policy *policy);

/* Sets the facts about the authority. `epoch` is this aggregator's. */
void node_find_authority(struct node *node, const struct policy *policy, uint64_t epoch);

/* Derives the remaining facts and the hashes. Returns whether anything differs from last time. */
bool node_refresh(struct node *node, const struct policy *policy);

struct node_status node_status(const struct node *node, const struct policy *policy, mono_ns now);

/* How much older than its report the oldest sample of a working GPU is. */
uint64_t node_extra_age_ms(const struct node *node);

/* Whether the aggregator's own backlog may be all that keeps a stale node from being fresh. */
bool node_is_delayed(const struct node *node, const struct policy *policy, mono_ns now);

Pb__Load *node_unpack_load(const struct node *node, struct arena *arena);

/* The condition of each GPU. */
Pb__Reason *node_conditions(const struct node *node, struct arena *arena);

/* The GPU with this id, or NULL. The part of the id that names the node is not looked at. */
const struct gpu *node_find_gpu(const struct node *node, const char *id);

/* What follows the node's name in a GPU's id, or "" if `id` is only a node's name. */
const char *node_device_part(const char *id);
