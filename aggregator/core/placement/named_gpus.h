/* The GPUs that a request names: each by its index, as NODE:INDEX, by its id or by its UUID. */
#pragma once
#include "core/cluster/node.h"

#define MAX_NAMED_GPUS 64

struct named_gpus {
    struct named_gpu *items;
    size_t count;
};

/* `names` are borrowed. Fails with ERR_INVALID. */
MUST_USE bool named_gpus_parse(struct arena *arena, struct strings names, struct named_gpus *out,
                               struct error *err);

bool named_gpus_span_nodes(const struct named_gpus *named);

bool named_gpus_include(const struct named_gpus *named, const struct node *node,
                        const struct gpu *gpu);
