/* Which holders of a GPU have started or ended. The claim service says so for claims, because only
 * it knows the cause. Jobs are compared with those that were last published. */
#pragma once
#include "core/claims/service.h"

struct holder_change {
    const struct gpu *gpu; /* NULL if the node no longer has it. */
    const char *gpu_id;    /* Only of a claim. */
    const char *id, *user, *by, *cause;
    bool is_claim, starts;
};

struct holder_changes {
    struct holder_change *items;
    size_t count;
};

/* The jobs of one GPU. It starts zeroed. */
struct published_jobs {
    struct published_job *items; /* In one block with their texts. Owned. */
    uint32_t count;
    bool known;
};

struct holder_change holder_change_of_claim(const struct node *node,
                                            const struct claim_change *change);

/* Those of `claims` that are on this GPU, and how its jobs differ from `jobs`, which it brings up
 * to date. Ends come first. The jobs that a GPU has when they are first known have not just
 * started.
 */
struct holder_changes holder_changes_take(struct arena *arena, const struct node *node,
                                          const struct gpu *gpu, struct holder_changes claims,
                                          struct published_jobs *jobs);
