/* The site's limits on each owner's GPUs and on the length of a lease. */
#pragma once
#include "core/claims/service.h"
#include "core/placement/request.h"

/* What the owner may hold in all, and may still take. */
struct allowance limits_allowance(const struct claim_service *service, const char *owner);

/* Names the owner's limit in a reply, if that is among its reasons. */
void limits_explain(const struct claim_service *service, struct arena *arena, const char *owner,
                    Pb__FitReply *reply);

/* `ttl_ms`, or the owner's longest lease if that is shorter. */
uint64_t limits_shorten_ttl(const struct claim_service *service, const char *owner,
                            uint64_t ttl_ms);

/* Fails with ERR_REFUSED. */
MUST_USE bool limits_check_ttl(const struct claim_service *service, const char *owner,
                               uint64_t ttl_ms, struct error *err);
