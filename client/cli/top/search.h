/* The typed filter. Every word must match, or with '!' in front must not. A word is part of a name,
 * in any letter case, or a host list. */
#pragma once
#include "cli/top/rows.h"

struct search {
    struct term *terms;
    size_t count;
};

struct search search_parse(struct arena *arena, const char *text);

/* By node, type, state, reason and holder. With NULL for `holder`, any of the GPU's will do. */
bool search_gpu(struct search search, const Pb__Gpu *gpu, const Pb__Holder *holder);

/* By name, or any of its GPUs. */
bool search_node(struct search search, const Pb__NodeState *node);

/* By node, severity, code and message. */
bool search_finding(struct search search, const char *node, const Pb__Finding *finding);
