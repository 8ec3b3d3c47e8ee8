/* Whose a new claim is and what it carries, as its request says. All fail with the query's error.
 */
#pragma once
#include "core/query/query.h"

/* Gives a claim with its owner, controller, lease, note and tags, and checks the request's key. */
Pb__Claim *claim_terms_read(const struct query *query, const Pb__ClaimRequest *request);

MUST_USE bool claim_terms_check_ttl(uint64_t ttl_ms, struct error *err);

/* Checks a claim that the caller says it has lost whole. */
MUST_USE bool claim_terms_check_whole(const Pb__Claim *whole, struct error *err);

/* Checks that a request with the key of `first` asks for the same. */
MUST_USE bool claim_terms_check_repeat(const struct query *query, const Pb__ClaimRequest *request,
                                       const Pb__Claim *terms, const Pb__StoredClaim *first);
