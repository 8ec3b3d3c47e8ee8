/* Whether this aggregator is the one that may grant claims on a node. The checks fail with
 * ERR_REFUSED. */
#pragma once
#include "core/alloc/source.h"
#include "core/claims/service.h"
#include "core/placement/filter.h"

/* Fails if the node takes claims, but from another aggregator. */
MUST_USE bool authority_check_node(const struct node *node, struct error *err);

/* For a claim that does not fit. Fails if "busy" or "never" would be a false answer, because the
 * nodes that it asks for are another aggregator's or a scheduler's to give. */
MUST_USE bool authority_check_request(struct cluster *cluster, const struct filter *filter,
                                      struct error *err);

/* For an empty list of claims. Fails if another aggregator keeps the claims of one of the nodes. */
MUST_USE bool authority_check_listing(struct cluster *cluster, const struct filter *filter,
                                      struct error *err);

/* Fails if a node of the claim has become a scheduler's. */
MUST_USE bool authority_check_renewal(const struct alloc *alloc, const Pb__Claim *terms,
                                      struct error *err);

/* False if claims are refused altogether, or on every node that takes them. */
bool authority_grants_now(const struct claim_service *claims, mono_ns now);
