/* Pairs the configured GPUs with those that a detector found. */
#pragma once
#include "gres/hardware.h"

/* Returns `records` with its GPUs replaced by the result, in the order of their indexes. */
struct gres_list gres_match(struct gres_work *work, const struct gres_node *node,
                            struct gres_list records, struct gres_list detected);
