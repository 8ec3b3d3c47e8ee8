/* What a job needs of a node beside its GPUs, and what keeps a scheduler from granting that. */
#pragma once
#include "base/clock.h"
#include "core/cluster/hash_map.h"
#include "wire/message.h"

struct job_needs {
    const char *user;          /* With NULL, no partition is closed on account of who asks. */
    struct hash_map groups;    /* From hash_map_of_words. */
    bool any_group;            /* The user's groups are not known, so none is held against them. */
    struct strings partitions; /* Empty for any. */
    const char *reservation;   /* The one that the job names, or NULL. */
    uint32_t nodes;            /* 0 if it does not matter. */
    uint64_t gpus;             /* Whole ones on each node, which the defaults go by. */
    /* For each of these, 0 stands for the partition's default. */
    uint64_t cpus, memory_bytes;
    mono_ns time;
    /* Stands for a small job of any kind, as `free` and the GPUs' states do: one CPU and any
     * memory, for an hour. What is set aside for the user does not count as open to it. */
    bool smallest;
};

/* A later one is nearer to a start. Of a node's partitions, the nearest gives the answer. */
enum obstacle_kind {
    OBSTACLE_OTHER_PARTITION,
    OBSTACLE_RESTRICTED,
    OBSTACLE_OUTSIDE_RESERVATION,
    OBSTACLE_NODE_LIMIT,
    OBSTACLE_TIME_LIMIT,
    OBSTACLE_TOO_FEW_CPUS,
    OBSTACLE_TOO_LITTLE_MEMORY,
    /* Waiting does not help with those above. */
    OBSTACLE_PARTITION_DOWN,
    OBSTACLE_OUT_OF_SERVICE,
    OBSTACLE_RESERVED,
    OBSTACLE_RESERVED_SOON,
    OBSTACLE_CPU_FULL,
    OBSTACLE_MEMORY_FULL,
    OBSTACLE_COMPLETING,
    OBSTACLE_PLANNED,
    OBSTACLE_NONE,
};

struct job_obstacle {
    enum obstacle_kind kind;
    const char *word;      /* For users, as in docs/placement.md. NULL if nothing is in the way. */
    Pb__Reason reason;     /* What an idle GPU on the node then shows, or 0. */
    const char *partition; /* The one that this answer is for, or NULL. */
    mono_ns until;         /* When the reservation that is in the way ends, or 0. */
};

static inline bool job_obstacle_is_permanent(struct job_obstacle obstacle)
{
    return obstacle.kind < OBSTACLE_PARTITION_DOWN;
}
