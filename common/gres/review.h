/* What slurmd accepts and is wrong all the same: what would have the controller drain the node, and
 * what would go unnoticed. */
#pragma once
#include "gres/merge.h"

struct review {
    const struct gres_config *config;
    const struct gres_node *node;
    const struct slurm_nodes *line; /* NULL without a slurm.conf. */
    struct gres_list budget;
    struct gres_list written; /* As gres.conf has them. */
    struct detection detection;
    struct gres_list records; /* Merged and bound. */
};

void gres_review(struct gres_work *work, const struct review *review);

/* After a merge that died for want of GPUs: turns that into "not checked" if the detector might
 * have found some that the agent cannot see. */
void gres_excuse_blindness(struct gres_work *work, const struct review *review);

/* The part of the review that concerns Cores=. */
void gres_review_cores(struct gres_work *work, const struct review *review);
