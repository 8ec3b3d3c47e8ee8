/* Turns the rows of one node into messages, which borrow from the node. */
#pragma once
#include "core/filter.h"
#include "core/handlers.h"

struct lister {
    struct arena *arena;
    const struct node *node;
    struct standing standing;
    mono_ns now;
    bool hide_names, lean;
    const struct filter *filter; /* NULL for all holders. */
    const Pb__Load *load;        /* Unpacked when first needed. */
};

static inline struct lister lister_for(const struct query *query, const struct node *node)
{
    return (struct lister){query->arena, node, query_standing(query, node), query->now,
                           .hide_names = query->hide_names};
}

/* Call it at most once for each row. */
Pb__Gpu *describe_row(struct lister *lister, size_t index);
