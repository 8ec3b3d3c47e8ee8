/* Chooses the GPUs that one node would give for a request. */
#pragma once
#include "core/placement/request.h"

#define OVER_LIMIT "limit"

struct gpu_selection {
    const char *refusal; /* A word for users, or NULL if the node can give it now. */
    bool never;          /* It could not even if all its GPUs were healthy and free. */

    size_t count;
    uint16_t gpus[MAX_DEVICES];   /* The positions of the GPUs taken, in order of index. */
    uint64_t shares[MAX_DEVICES]; /* From each of those. */
    double free_part;             /* Of the GPU that shares come from first, or else of the node. */
};

void select_gpus(struct node *node, const struct node_status *status,
                 const struct gres_request *gres, struct gpu_selection *out);

/* Sets `usable` for each GPU that could be a part of the request now. */
void select_gpus_mark_usable(struct node *node, const struct node_status *status,
                             const struct gres_request *gres, bool *usable);
