/* The nodes and GPUs that admins have disabled. The table goes by names, so an entry also holds for
 * a node that is silent or unknown. */
#pragma once
#include "core/cluster/node.h"

struct disabled_target {
    char *target; /* A node's name or a GPU's id. */
    char *reason;
    struct strings
        cards; /* The keys of its GPUs, as in card_key.h, from when they were last seen. */
};

struct disabled_list {
    struct disabled_target *items;
    size_t count;
};

/* Starts zeroed. */
struct disabled_table {
    struct disabled_node *nodes;
};

void disabled_clear(struct disabled_table *table);

/* A NULL reason enables the target. The node's GPUs borrow their reasons from the table, so only
 * cluster_disable calls this. */
void disabled_set(struct disabled_table *table, const char *target, const char *reason);

/* Copies the cards into the list's entry for `target`, if there is one. It must have none yet. */
void disabled_set_cards(struct disabled_list list, const char *target, struct strings cards);

/* Valid until the table next changes. */
struct disabled_list disabled_of_node(const struct disabled_table *table, const char *name);
struct disabled_list disabled_all(const struct disabled_table *table, struct arena *arena);

/* A copy that outlasts changes to the table. */
struct disabled_target disabled_copy(struct arena *arena, struct disabled_target disabled);

/* The keys of the node's GPUs that `target` covers. */
struct strings disabled_find_cards(struct arena *arena, const struct node *node,
                                   const char *target);

void disabled_apply(const struct disabled_table *table, struct node *node);
