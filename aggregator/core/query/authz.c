#include "core/query/authz.h"

#include "core/query/table.h"

const char *authz_describe(struct arena *arena, const struct peer *peer)
{
    if (!peer_name(peer))
        return "a caller whose user is not known";
    return arena_printf(arena, "the %s %s", peer->login ? "user" : "key", peer_name(peer));
}

bool authz_may_report(const struct cluster *cluster, const struct peer *peer,
                      const char *agent_name)
{
    return !peer->nodes || hostlist_contains(peer->nodes, agent_name) ||
           hostlist_contains(peer->nodes, cluster_name_for(cluster, agent_name));
}

bool authz_may_claim_for_others(const struct cluster *cluster, const struct peer *peer,
                                struct error *err)
{
    if (peer->role == ROLE_ADMIN ||
        (peer->name && strings_contain(cluster_policy(cluster)->claim_for_others, peer->name)))
        return true;
    AUTO(arena) arena = arena_new();
    return FAIL(err, ERR_REFUSED,
                "%s may not claim for another user; an admin can add it to claim_for_others in "
                "aggregator.conf",
                authz_describe(arena, peer));
}

bool authz_may_ask(const struct cluster *cluster, const struct peer *peer,
                   const Pb__Request *request, struct error *err)
{
    /* An agent asks who holds its GPUs before it lets them set clocks. */
    if (peer->role == ROLE_AGENT && request->query_case == PB__REQUEST__QUERY_NODE &&
        request->node->name && authz_may_report(cluster, peer, request->node->name))
        return true;
    const struct query_type *type = query_table_find(request);
    enum role needed = type ? type->role : ROLE_READER;
    if (peer->role >= needed)
        return true;
    AUTO(arena) arena = arena_new();
    return FAIL(err, ERR_REFUSED, "that needs the role %s, and %s has the role %s%s",
                role_word(needed), authz_describe(arena, peer), role_word(peer->role),
                peer->login ? "; without keys, only root and the aggregator's own user are admins"
                : peer->role == ROLE_READER && needed == ROLE_CONTROLLER
                    ? "; an admin can give you a key with `gpuroll keygen USER --personal`"
                    : "");
}
