/* Decides whether a claim that was lost can have the same GPUs again. Its own work may still be on
 * them, so they need not be free, and their node need not be reporting. */
#pragma once
#include "core/claims/service.h"

#define CANNOT_TELL "unknown"

/* Fails with ERR_INVALID unless `lost` names each of its nodes and GPUs once. */
MUST_USE bool reclaim_check(const Pb__Claim *lost, struct error *err);

/* Gives `terms`, which has its owner, the places of the request's lost claim, and returns NULL.
 * Otherwise it returns why not, in one of the words that ClaimRequest.lost lists. */
const char *reclaim_plan(struct claim_service *service, const Pb__ClaimRequest *request,
                         Pb__Claim *terms, struct arena *arena);
