/* The rules for taking nodes with failed GPUs out of a scheduler's service, and the actions that
 * follow from them. */
#pragma once
#include "base/clock.h"
#include "wire/report.h"

#define MAX_DRAINS_PER_HOUR 1000
#define DRAIN_PREFIX "gpuroll:" /* Starts the reason of every drain of ours. */

enum drain_mode {
    DRAIN_OFF,
    DRAIN_DRY_RUN,
    DRAIN_ON,
};

struct drain_words {
    const char *drain, *drained, *resume, *resumed;
};

static inline struct drain_words drain_words_of(bool cordon)
{
    return cordon ? (struct drain_words){"cordon", "cordoned", "uncordon", "uncordoned"}
                  : (struct drain_words){"drain", "drained", "resume", "resumed"};
}

struct drain_rules {
    mono_ns confirm_after, resume_after; /* How long a fault, or its absence, must have lasted. */
    uint64_t per_hour;
    bool drain_hung; /* A driver that does not answer counts as a fault. */
    bool resume;
    struct strings findings; /* The codes of those that count as faults too. */
    bool cordon;             /* They are for Kubernetes's nodes, and not for Slurm's. */
};

struct node;

/* Gives the message of a finding that the node has and that the rules list, or NULL. */
typedef const char *drain_finder(struct arena *arena, const struct node *node,
                                 const struct drain_rules *rules);

struct drain_action {
    bool drain; /* False means resume. */
    char node[MAX_NODE_NAME_BYTES + 1];
    char reason[256];
};

/* What the planning keeps between calls. Starts zeroed. */
struct drain_history {
    mono_ns drained_at[MAX_DRAINS_PER_HOUR]; /* A ring, for the hourly cap. */
    uint64_t count;
    mono_ns began_at; /* What was planned before this was not carried out. */
    size_t next_node; /* Where the next call goes on, or 0 once every node has had its turn. */
};

struct drain_plan {
    struct drain_action *actions;
    size_t count;
    size_t held_back; /* Drains that the cap has put off. */
};
