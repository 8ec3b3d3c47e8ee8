/* Starting from a store that may have been restored or lost, and writing a lost one anew. After a
 * store has gone back, the holders of the claims that it lacks are still at work. They take their
 * GPUs back at their next renewal, so for a while nothing else is granted. */
#pragma once
#include "core/claims/service.h"

/* Call it once the store has been read. `mark` is zeroed if there is none. */
void recovery_start(struct claim_service *service, struct store_mark mark, uint64_t unix_ms,
                    mono_ns now);
void recovery_tick(struct claim_service *service, mono_ns now);

/* Whether an earlier aggregator granted the claim after the last one that the store knew of. */
bool recovery_lacks(const struct claim_service *service, const Pb__Claim *claim);

/* A lost claim can show that the store has gone back, although its mark has gone with it. */
void recovery_take_lost(struct claim_service *service, const Pb__Claim *lost, mono_ns now);

struct store_mark recovery_mark(const struct claim_service *service, mono_ns now);

/* Queues all that the local store should hold. */
void recovery_save_all(struct claim_service *service, mono_ns now);
