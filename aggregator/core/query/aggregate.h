/* Counts GPUs in groups, for the queries that summarise. */
#pragma once
#include "core/cluster/gpu_settings.h"
#include "core/placement/node_classes.h"

/* What the GPUs of a group have in common. What is not grouped by stays zero. */
struct aggregate_key {
    struct gpu_names names;
    Pb__Vendor vendor;
    bool has_memory_bytes;
    uint64_t memory_bytes;
    const struct gpu_settings *settings; /* NULL unless one of them is grouped by. */
    struct labels labels; /* Each that is grouped by. One that the nodes lack has no value. */
    uint64_t labels_hash;
    bool simulated; /* Simulated GPUs are never added to real ones. */
};

struct aggregate_group {
    struct aggregate_key key;
    uint32_t gpus, free, held, unavailable, most_per_node; /* The last is of free GPUs. */

    uint64_t shard, mps;
    struct strings nodes;
    const struct node_class *last_class;
    uint32_t on_last_class;
};

/* Starts zeroed but for the arena. */
struct aggregate {
    struct arena *arena;
    struct aggregate_group **groups;
    size_t n_groups;
    bool has_age; /* Whether oldest_ms holds. */
    uint32_t n_nodes;
    uint64_t oldest_ms;

    struct hash_map by_key, by_facts;
};

/* The key of an earlier GPU with the same facts, and with `by_settings` the same settings, or
 * NULL. That saves making one, which reads far more of the GPU. */
const struct aggregate_key *aggregate_known_key(const struct aggregate *aggregate,
                                                const struct gpu *gpu, bool simulated,
                                                bool by_settings);

/* Adds `counted`, which is a group of one node from another aggregate, under `key`. */
void aggregate_add_node(struct aggregate *aggregate, const struct aggregate_key *key,
                        const struct aggregate_group *counted, const char *node);

/* Counts one GPU of the class's example, with `shares` of its shares, once for each node of the
 * class. All the GPUs of a class must be added together. It uses the class's `data`. */
void aggregate_add(struct aggregate *aggregate, const struct aggregate_key *key,
                   struct node_class *node_class, const struct gpu *gpu,
                   const struct availability *availability, uint64_t shares);

/* Both sort the groups by key, and the second also names each group's nodes. */
void aggregate_sort(struct aggregate *aggregate);
void aggregate_finish(struct aggregate *aggregate, const struct node_classes *classes);
