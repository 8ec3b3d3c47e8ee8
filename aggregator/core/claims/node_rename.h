/* Claims and what is disabled move with their GPUs when the ids of those change: when the
 * scheduler's configuration renames a node, and when a card turns up at another address. */
#pragma once
#include "core/claims/service.h"

/* Starts zeroed. Names may be swapped, so all the renames are noted before any is applied. */
struct node_renames {
    struct arena *arena;
    struct strings from, to;
};

/* Notes a rename and returns true if the agent now reports for another node than `name`. */
bool node_rename_note(struct node_renames *all, const struct cluster *cluster, const char *name,
                      const char *agent_name);

/* Leaves `all` empty. */
void node_rename_apply(struct node_renames *all, struct claim_service *service);

/* Call it when the node has a new inventory, or has been restored. It also notes the cards in any
 * record that lacks them.
 *
 * If a card has gone, whatever replaces it at its address is claimed or disabled in its place. If
 * that card is itself claimed or disabled, the UUID stands in for the address in the id instead. */
void node_rename_follow_cards(struct claim_service *service, const struct node *node);
