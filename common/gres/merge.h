/* The whole merge for one node, as one pure function: what slurmd would make of the configuration
 * on that hardware, and what the controller would make of the result. The steps are in gres_conf.h,
 * budget.h, hardware.h, match.h, share.h and review.h, in that order. */
#pragma once
#include "gres/gres_conf.h"
#include "gres/rules.h"
#include "gres/slurm_conf.h"

struct gres_config {
    const struct gres_conf *gres;   /* NULL if there is none. */
    const struct slurm_conf *slurm; /* NULL for no budget: gres.conf's counts stand as written. */
    struct sharing_rules rules;     /* For a node with neither. */
};

/* Gives the records in slurmd's order, or false after a fatal note. */
MUST_USE bool gres_merge(struct gres_work *work, const struct gres_config *config,
                         const struct gres_node *node, struct gres_list *out);

/* `records` with a record for each GPU, so that a GPU's index is its position among them, and with
 * `gpu` set wherever the files are those of one of the node's GPUs. */
struct gres_list gres_bind(struct gres_work *work, const struct gres_node *node,
                           struct gres_list records);
