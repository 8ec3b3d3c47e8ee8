/* Takes nodes out of the cluster, the stream and the store together. */
#pragma once
#include "core/claims/service.h"
#include "core/stream/change_feed.h"

/* So many take a few milliseconds. */
#define FORGET_AT_ONCE 128

/* A node with claims is forgotten only by name, since its holders may still be at work. */
bool forget_has_claims(const struct claim_service *claims, const struct node *node);

/* The list must be the caller's own. Returns the batch that will delete them, or 0 if it is empty.
 */
uint64_t forget_nodes(struct claim_service *claims, struct change_feed *feed,
                      struct node_list nodes, mono_ns now);
