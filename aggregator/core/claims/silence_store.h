/* Keeps silences durable, through the same queue of writes as claims, and ends them on time. Their
 * ends are times of day, so they also run out while the aggregator is stopped. */
#pragma once
#include "core/claims/service.h"

/* Both return the batch that will store the change. The first takes over the silence. */
uint64_t silence_store_add(struct claim_service *service, struct silence *silence);
uint64_t silence_store_remove(struct claim_service *service, const struct silence *silence);

/* Fails with ERR_INVALID. */
MUST_USE bool silence_store_restore(struct claim_service *service, const Pb__StoredSilence *record,
                                    struct error *err);
void silence_store_save_all(struct claim_service *service);

/* Ends one silence whose time is up. */
void silence_store_tick(struct claim_service *service, mono_ns now);

static inline uint64_t silence_store_unix_ms(const struct claim_service *service, mono_ns now)
{
    return (uint64_t)((now + service->unix_offset) / MILLISECOND);
}
