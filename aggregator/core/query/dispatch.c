#include "core/query/dispatch.h"

#include "core/query/authors.h"
#include "core/query/authz.h"
#include "core/query/leader.h"
#include "core/query/table.h"
#include "wire/decode.h"
#include "wire/for_authority.h"

/* While a directory service hangs, a user is known only by number. Most queries need no more, but a
 * claim would belong to that number for good. */
static bool is_named_enough(const struct query *query, const Pb__Request *request)
{
    const struct query_type *type = query_table_find(request);
    const struct peer *caller = query->caller;
    if (!caller->name_due_at || !type || !(type->writes || query->hide_names))
        return true;
    *query->provisional = query->now < caller->name_due_at;
    bool would_own = caller->name && request->query_case == PB__REQUEST__QUERY_CLAIM;
    return (!*query->provisional && !would_own) ||
           FAIL(query->err, ERR_REFUSED,
                "the aggregator is still waiting for its directory service to name the user %s",
                caller->login);
}

/* NULL after filling the query's error. */
static Pb__Reply *call_handler(struct query *query, struct bytes bytes, struct commit_wait *wait)
{
    const Pb__Request *request =
        message_decode(query->arena, &pb__request__descriptor, bytes, &request_limits, query->err);
    if (!request)
        error_prefix(query->err, "bad request");
    else if (!is_named_enough(query, request))
        return NULL;
    if (!request || !authz_may_ask(query->cluster, query->caller, request, query->err)) {
        query->counters->requests_rejected++;
        return NULL;
    }
    const struct query_type *type = query_table_find(request);
    if (!type) {
        error_set(query->err, ERR_INVALID,
                  "the request holds no query that gpuroll " GPUROLL_VERSION " knows");
        return NULL;
    }

    bool misdirected =
        is_for_authority(request->query_case) && !claim_service_leads(query->claims, query->now);
    if (misdirected && (type->writes || !query->claims->replica.had_copy))
        return leader_refuse(query->claims, query->arena, query->now);

    /* A request's member and its reply's have the same name and number. */
    Pb__Reply *reply = PB_NEW(query->arena, reply);
    reply->answer_case = (Pb__Reply__AnswerCase)request->query_case;
    query->deadline = request->timeout_ms && request->timeout_ms < DAY / MILLISECOND
                          ? query->now + (mono_ns)request->timeout_ms * MILLISECOND
                          : INT64_MAX;
    query->request = request;
    if (misdirected)
        reply->ask_leader = leader_describe(query->claims, query->arena, query->now);
    query->wait = type->writes ? wait : NULL;
    bool answered = type->writes ? authors_answer(query, type, request, reply)
                                 : type->answer(query, request, reply);
    return answered ? reply : NULL;
}

Pb__Reply *dispatch_again(struct query *query, const Pb__Request *request)
{
    struct error err;
    struct query again = *query;
    again.err = &err;
    Pb__Reply *reply = PB_NEW(query->arena, reply);
    reply->answer_case = (Pb__Reply__AnswerCase)request->query_case;
    return query_table_find(request)->answer(&again, request, reply)
               ? reply
               : answer_error(query->arena, &err);
}

struct answer dispatch_request(struct query query, struct bytes request)
{
    struct error err;
    struct answer answer = {0};
    query.err = &err;
    query.hide_names = authz_hides_names(cluster_policy(query.cluster), query.caller);
    query.provisional = &answer.provisional;
    query.held_for = &answer.held_for;
    query.counters->requests_received++;
    answer.reply = call_handler(&query, request, &answer.wait);
    query.counters->requests_received -= answer.provisional; /* It is counted when it comes back. */
    if (!answer.reply)
        answer.reply = answer_error(query.arena, &err);
    return answer;
}
