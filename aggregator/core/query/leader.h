/* Telling a client who leads. */
#pragma once
#include "core/claims/service.h"

Pb__LeaderReply *leader_describe(const struct claim_service *claims, struct arena *arena,
                                 mono_ns now);

/* The reply to a request that only the leader may answer, from one that does not lead. */
Pb__Reply *leader_refuse(const struct claim_service *claims, struct arena *arena, mono_ns now);
