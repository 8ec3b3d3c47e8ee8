/* Findings about the store of claims. They name no node. */
#pragma once
#include "core/claims/service.h"

void findings_check_store(const struct claim_service *claims, struct arena *arena,
                          Pb__ProblemsReply *out);

/* What is most likely to keep the aggregators from electing a leader, or NULL. */
const char *findings_store_obstacle(const struct claim_service *claims, struct arena *arena);
