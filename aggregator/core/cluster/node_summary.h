/* A node in a few bytes. The cluster keeps these in one array, because reading 10,000 nodes' own
 * memory takes ten times as long, in cache misses alone. */
#pragma once
#include "core/cluster/node.h"

#define SUMMARY_NAME_BYTES 24

/* A copy of what the usage queries read of one holder and its GPU. A node has these in one block,
 * where the originals take ten cache misses each. */
struct holder_summary {
    struct holder_keys keys;
    uint64_t names_hash; /* The GPU's. */
    uint64_t shares, memory_bytes;
    uint64_t idle_ms; /* Read it through holder_idle_ms. */
    mono_ns started_at, ends_by;
    double busy_percent, recent_busy_percent;
    float part;      /* As gpu_part_of gives it. */
    uint32_t holder; /* Its place among the GPU's holders. */
    uint16_t gpu;    /* The GPU's place in the node. */
    bool has_busy_percent : 1, has_recent_busy_percent : 1, has_memory_bytes : 1, has_idle_ms : 1;
    bool allocation_unknown : 1, has_extra_age : 1; /* Of the GPU. */
    bool is_part : 1;                               /* Its id is like "17+1". */
    bool unclaimed : 1;
};

struct node_summary {
    mono_ns sampled_at;
    uint64_t class_hash;
    const struct gpu *gpus;
    uint32_t interval_ms;
    uint16_t n_gpus;
    bool restored : 1, aliased : 1, simulated : 1;
    bool contested : 1;          /* Two machines may be reporting under its name. */
    bool outdated : 1;           /* See cluster_outdate_all. */
    bool surveyed : 1;           /* findings/fleet.c has counted its hardware as it is now. */
    bool unreviewed : 1;         /* It has changed since the change feed last looked at it. */
    bool published_stale : 1;    /* This and the next are what the change feed then saw. */
    uint64_t published_findings; /* As `findings_hash` in struct published_node. */
    uint64_t version;
    struct holder_summary *holders; /* Owned. In order of GPU. */
    uint32_t n_holders;
    uint32_t n_unclaimed; /* The entries for unclaimed use, which come after the holders. */
    uint16_t gpus_unknown, gpus_hidden; /* By their facts. None is counted in both. */
    char name[SUMMARY_NAME_BYTES];      /* Empty if it does not fit. */
};

/* A new summary must be zeroed first. */
void node_summary_refresh(struct node_summary *summary, const struct node *node,
                          const struct policy *policy);
void node_summary_clear(struct node_summary *summary);

static inline const struct holder *node_summary_holder(const struct node_summary *summary,
                                                       const struct holder_summary *holder)
{
    const struct gpu *gpu = &summary->gpus[holder->gpu];
    return &(holder->unclaimed ? gpu->unclaimed : gpu->holders)[holder->holder];
}

static inline size_t node_summary_count_all(const struct node_summary *summary)
{
    return summary->n_holders + summary->n_unclaimed;
}

static inline uint64_t node_summary_age_ms(const struct node_summary *summary, mono_ns now)
{
    return (uint64_t)((now - summary->sampled_at) / MILLISECOND);
}

static inline bool node_summary_is_stale(const struct node_summary *summary,
                                         const struct policy *policy, mono_ns now)
{
    return summary->restored ||
           node_summary_age_ms(summary, now) > policy->stale_intervals * summary->interval_ms;
}

/* Whether the node may differ from what the change feed last saw. */
static inline bool node_summary_is_unpublished(const struct node_summary *summary,
                                               const struct policy *policy, mono_ns now)
{
    return summary->unreviewed ||
           summary->published_stale != node_summary_is_stale(summary, policy, now);
}
