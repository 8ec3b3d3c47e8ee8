/* The life of a claim. Each change is planned, then committed, then applied. A planned grant is
 * withheld from other claims, and a claim that is planned to end keeps its GPUs, but nobody hears
 * of either before it is durable. Functions that return a number return the batch to wait for. */
#pragma once
#include "core/claims/service.h"

#define MAX_TTL_MS ((uint64_t)(30 * DAY / MILLISECOND))

/* Whether a claim could have this id. Accepts NULL. */
bool lease_is_id(const char *text);

/* `terms` has its places, owner and lease, and gets its id and fence. For a claim that comes back,
 * it also has the id and `expires_in_ms`. */
struct claim *lease_grant(struct claim_service *service, Pb__Claim *terms,
                          const Pb__ClaimRequest *request, mono_ns now);

/* Gives it a whole lease of this length. The batch is 0 if nothing has to be stored. */
uint64_t lease_renew(struct claim_service *service, struct claim *claim, uint64_t ttl_ms,
                     mono_ns now);

/* Makes it last at least this much longer, but no more than a whole lease. It never shortens it. */
uint64_t lease_keep_alive(struct claim_service *service, struct claim *claim, uint64_t at_least_ms,
                          mono_ns now);

/* Moves the end of its lease, and stores that if it is later than the store has it. */
void lease_set_deadline(struct claim_service *service, struct claim *claim, mono_ns at);

/* Frees `claim`, and goes on with a copy of `record` as the newest in the table. */
void lease_move(struct claim_service *service, struct claim *claim, const Pb__StoredClaim *record);

/* The first counts as an expiry. `author` may be NULL. */
uint64_t lease_end(struct claim_service *service, struct claim *claim);
uint64_t lease_release(struct claim_service *service, struct claim *claim, const char *author);

/* Ends it on all but the places for which `kept` is true, of which there must be one. */
uint64_t lease_trim(struct claim_service *service, struct claim *claim, const bool *kept);

/* Queues what the store should have of it. */
uint64_t lease_save(struct claim_service *service, const struct claim *claim);

/* Call it when the batch in flight has ended. If that failed, the grants in it are undone, and the
 * rest stays planned. What has taken effect is added to `changes`. */
void lease_settle(struct claim_service *service, bool committed, struct claim_changes *changes,
                  mono_ns now);

/* The next aggregator tells a claim's age by the wall clock. So if that has jumped, the time of
 * each grant is stored again, by the clock as it is now. */
void lease_follow_clock(struct claim_service *service, int64_t unix_ms, mono_ns now);

/* Takes a claim from the store. Fails with ERR_INVALID. */
MUST_USE bool lease_restore(struct claim_service *service, const Pb__StoredClaim *record,
                            struct error *err);

/* Puts the claims from the store in force, once all of it is read. The caller updates the nodes. */
void lease_resume_all(struct claim_service *service, mono_ns now);

/* These bring a follower's copy into line with the store. The first fails with ERR_INVALID.
 * With `in_bulk`, the caller updates the nodes if a claim has been made. */
MUST_USE bool lease_take_copy(struct claim_service *service, const Pb__StoredClaim *record,
                              bool in_bulk, struct claim_changes *changes, mono_ns now,
                              struct error *err);
void lease_drop_copy(struct claim_service *service, struct claim *claim,
                     struct claim_changes *changes);
