/* What each role may do and see. */
#pragma once
#include "auth/keyring.h"
#include "core/cluster/cluster.h"

/* For messages: "the key rack1" or "the user user1". */
const char *authz_describe(struct arena *arena, const struct peer *peer);

/* Whether an agent's key is good for the node that this agent's name stands for. */
bool authz_may_report(const struct cluster *cluster, const struct peer *peer,
                      const char *agent_name);

/* These fail with ERR_REFUSED. */
MUST_USE bool authz_may_claim_for_others(const struct cluster *cluster, const struct peer *peer,
                                         struct error *err);
MUST_USE bool authz_may_ask(const struct cluster *cluster, const struct peer *peer,
                            const Pb__Request *request, struct error *err);

static inline bool authz_hides_names(const struct policy *policy, const struct peer *peer)
{
    /* Without keys every user may claim, so that role is no sign of trust. */
    bool trusted = peer->login ? peer->role == ROLE_ADMIN : peer->role != ROLE_READER;
    /* Nor does the right to claim entitle anyone to see what the scheduler hides. */
    if (policy->private_jobs && peer->role == ROLE_CONTROLLER)
        trusted = false;
    return peer->sees_no_names || (policy->hide_names && !trusted);
}
