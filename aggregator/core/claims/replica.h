/* The claim service of an aggregator that shares its store with others. It follows the leader's
 * records, so that it shows true holders, until it is elected. Taking the lead is then like a
 * restart. A follower lets no lease run out, and whatever else it would store waits until it leads,
 * or until the leader has stored the same key. */
#pragma once
#include "core/claims/service.h"

/* Takes changes in the order in which they were committed or, with `whole`, all that is stored.
 * What takes effect is added to `changes`. Fails with ERR_INVALID, and then needs a whole copy. */
MUST_USE bool replica_take(struct claim_service *service, struct store_records records, bool whole,
                           struct claim_changes *changes, mono_ns now, struct error *err);

/* The copy must have all that any earlier leader has committed. */
void replica_lead(struct claim_service *service, uint64_t unix_ms, mono_ns now);

/* It then needs a whole copy, which settles the writes whose outcome it does not know. */
void replica_step_down(struct claim_service *service, mono_ns now);

/* Makes the allocation unknown while the copy may be out of date. */
void replica_review(struct claim_service *service, mono_ns now);

/* The mark of the furthest that the store has been seen to get. */
struct store_mark replica_mark(struct claim_service *service, mono_ns now);
