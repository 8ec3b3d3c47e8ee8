#include "core/query/leader.h"

#include "base/text.h"
#include "core/findings/store.h"
#include "core/query/handlers.h"

Pb__LeaderReply *leader_describe(const struct claim_service *claims, struct arena *arena,
                                 mono_ns now)
{
    Pb__LeaderReply *reply = PB_NEW(arena, leader_reply);
    const struct candidate *leader = &claims->replica.leadership.leader;
    if (!claims->replica.shared)
        return reply;
    PB_SET(reply, elected, true);
    PB_SET(reply, leading, claim_service_leads(claims, now));
    if (leader->term) {
        reply->name = (char *)leader->name;
        reply->endpoint = (char *)leader->endpoint;
        PB_SET(reply, term, leader->term);
    } else {
        reply->reason = (char *)text_or(findings_store_obstacle(claims, arena),
                                        "the aggregators are electing one");
    }
    return reply;
}

Pb__Reply *leader_refuse(const struct claim_service *claims, struct arena *arena, mono_ns now)
{
    Pb__LeaderReply *leader = leader_describe(claims, arena, now);
    struct error err;
    if (leader->name)
        error_set(&err, ERR_REFUSED, "this aggregator does not lead; ask %s at %s", leader->name,
                  leader->endpoint);
    else
        error_set(&err, ERR_REFUSED, "no aggregator leads: %s", leader->reason);
    Pb__Reply *reply = answer_error(arena, &err);
    reply->ask_leader = leader;
    return reply;
}

Pb__LeaderReply *answer_leader(const struct query *query, const Pb__LeaderRequest *request)
{
    (void)request;
    return leader_describe(query->claims, query->arena, query->now);
}
