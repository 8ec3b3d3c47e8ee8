/* Counts rows in groups, for the queries that summarise. */
#pragma once
#include "core/census.h"

/* What the rows of a group have in common. What is not grouped by stays zero. */
struct tally_key {
    const char *node, *model, *profile, *type, *driver, *driver_version;
    Pb__Vendor vendor;
    bool has_memory_bytes;
    uint64_t memory_bytes;
    bool simulated; /* Simulated GPUs are never added to real ones. */
};

struct tally_group {
    struct tally_key key;
    uint64_t digest;                                 /* Of the key. */
    uint32_t gpus, free, unavailable, most_per_node; /* The last is of free GPUs. */

    uint64_t shard, mps;
    struct strings nodes;
    const struct kind *last_kind;
    uint32_t on_last_kind;
    UT_hash_handle hh;
};

/* Starts zeroed but for the arena. */
struct tally {
    struct arena *arena;
    struct tally_group **groups;
    size_t n_groups;
    bool dated; /* Whether oldest_ms holds. */
    uint32_t n_nodes;
    uint64_t oldest_ms;

    struct tally_group *by_key;
};

/* Counts a row of the kind's example, and `shares` of its sort, for each node of the kind. A kind's
 * rows must be added together. It uses the kind's verdict. */
void tally_add(struct tally *tally, const struct tally_key *key, struct kind *kind,
               const struct row *row, uint64_t shares);

/* Names each group's nodes, and sorts the groups by key. Nothing can be added afterwards. */
void tally_finish(struct tally *tally, const struct census *census);
