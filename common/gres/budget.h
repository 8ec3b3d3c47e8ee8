/* slurm.conf is the budget: a node has what its Gres= says, as far as gres.conf can describe it. */
#pragma once
#include "gres/record.h"

/* Cuts `records` down to `budget`, name by name in the order of `types`. What is left of the budget
 * becomes records with no file. */
struct gres_list gres_apply_budget(struct gres_work *work, struct strings types,
                                   struct gres_list budget, struct gres_list records);
