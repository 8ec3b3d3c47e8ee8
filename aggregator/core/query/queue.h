/* The part of `claim` that waits in the queue. */
#pragma once
#include "core/query/query.h"

/* Puts a request that does not fit in the queue, or finds it there. NULL after filling the query's
 * error. */
struct waiter *query_join_queue(const struct query *query, const Pb__ClaimRequest *request,
                                const Pb__Claim *terms);

/* For a waiter that still does not fit. Its reply is held back unless there is news for it. */
void query_go_on_waiting(const struct query *query, struct waiter *waiter, uint64_t wait_ms,
                         Pb__ClaimReply *reply);

/* The reply that was held back. */
Pb__Reply *query_reply_to_waiter(struct arena *arena, struct waiter *waiter, mono_ns now);
