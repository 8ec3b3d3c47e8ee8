/* Puts what the ledger has for a node on its rows, and finds where the hardware falls short. */
#pragma once
#include "core/ledger.h"
#include "core/node.h"

/* Whether its agent feeds several aggregators, and this one is not the authority. */
static inline bool node_lacks_authority(const struct node *node, const struct policy *policy)
{
    return node->inventory->aggregators > 1 && !policy->authority;
}

/* `account` may be NULL. The rows borrow from it until the next call. */
void node_mark_disabled(struct node *node, const struct account *account);
void node_mark_claims(struct node *node, const struct account *account,
                      const struct policy *policy);

/* The row with this id, or NULL. */
const struct row *node_find_row(const struct node *node, const char *id);

/* Adds findings with no `nodes` yet. */
void find_broken_promises(struct arena *arena, const struct node *node,
                          const struct account *account, Pb__ProblemsReply *out);

/* Fails with ERR_REFUSED if the node lacks it. */
MUST_USE bool node_check_authority(const struct node *node, const struct policy *policy,
                                   struct error *err);
