/* Keeps GPUs for the queue. Each GPU that is not held whole is kept for the first waiter that could
 * use it, on a node that could serve that waiter once the claims there have ended. Nobody else is
 * granted it, so a request passes another only if it cannot delay it. A waiter is woken when the
 * GPUs that are kept for it are enough. */
#pragma once
#include "core/claims/service.h"

/* Brings the GPUs up to date with the queue and the claims. It is cheap if neither has changed. */
void keep_review(struct claim_service *service, mono_ns now);

/* Call it after each load. */
void keep_take_load(struct claim_service *service, struct node *node, mono_ns now);

/* Call it before a waiter is granted these places. */
void keep_count_passes(struct claim_service *service, const struct waiter *granted,
                       const Pb__FitReply *fit, mono_ns now);

/* What the owner's limit allows a request that waits, or that would wait if `waiter` is NULL. It
 * allows nothing while an earlier request of that owner waits for the room. */
struct allowance keep_allowance(const struct claim_service *service, const char *owner,
                                const struct waiter *waiter);

/* Call it when the limits or the nodes' settings may have changed. */
void keep_start_over(struct claim_service *service);
