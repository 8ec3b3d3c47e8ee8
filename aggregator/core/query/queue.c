/* Waiting in the queue, and the query `queue`. */
#include "core/query/queue.h"

#include "base/text.h"
#include "core/claims/authority.h"
#include "core/claims/keep.h"
#include "core/claims/queue.h"
#include "core/query/handlers.h"
#include "wire/claim_request.h"
#include "wire/decode.h"

#define WAITERS_PER_PAGE 2000

struct waiter *query_join_queue(const struct query *query, const Pb__ClaimRequest *request,
                                const Pb__Claim *terms)
{
    struct claim_service *service = query->claims;
    struct waiter *waiter = queue_find_by_key(&service->queue, MAKER_OF(terms), request->key);
    if (waiter && (!text_equal(terms->owner, waiter->record->owner) ||
                   !bytes_equal(message_pack(query->arena, &request->fit->base),
                                message_pack(query->arena, &waiter->record->request->base)))) {
        if (waiter->state != WAITER_ABSENT) {
            error_set(query->err, ERR_INVALID,
                      "a request in the queue has the key '%s', and asks for something else",
                      request->key);
            return NULL;
        }
        queue_remove(service, TAKE(waiter));
    }
    Pb__StoredWaiter record = PB__STORED_WAITER__INIT;
    record.owner = terms->owner;
    record.controller = terms->controller;
    record.key = request->key;
    record.request = request->fit;
    record.note = request->note;
    if (!waiter && !(waiter = queue_add(service, &record, query->now, query->err)))
        return NULL;
    query->wait->batch = queue_expect(service, waiter, query->now);
    /* This keeps its obstacle up to date. */
    waiter->looked_for = false;
    service->queue.review_due = true;
    keep_review(service, query->now);
    return waiter;
}

static Pb__Waiter *tell_position(struct arena *arena, struct waiter *waiter, mono_ns now)
{
    waiter->told_position = waiter->position;
    return queue_describe(waiter, arena, now);
}

void query_go_on_waiting(const struct query *query, struct waiter *waiter, uint64_t wait_ms,
                         Pb__ClaimReply *reply)
{
    bool news = query->wait->batch || waiter->told_position != waiter->position;
    reply->waiting = tell_position(query->arena, waiter, query->now);
    if (news)
        return;
    mono_ns patience = query->deadline - query->now;
    queue_hold(&query->claims->queue, waiter,
               query->now + earliest(longest_hold(wait_ms), patience - patience / 32));
    *query->held_for = waiter->number;
}

Pb__Reply *query_reply_to_waiter(struct arena *arena, struct waiter *waiter, mono_ns now)
{
    Pb__Reply *reply = PB_NEW(arena, reply);
    reply->answer_case = PB__REPLY__ANSWER_CLAIM;
    reply->claim = PB_NEW(arena, claim_reply);
    reply->claim->fit = PB_NEW(arena, fit_reply);
    PB_SET(reply->claim->fit, verdict, PB__VERDICT__VERDICT_BUSY);
    reply->claim->waiting = tell_position(arena, waiter, now);
    return reply;
}

Pb__QueueReply *answer_queue(const struct query *query, const Pb__QueueRequest *request)
{
    const struct queue *queue = &query->claims->queue;
    struct filter filter;
    uint64_t first = 0;
    if (!query_filter(query, &(Pb__Filter){.users = request->owners}, &filter) ||
        !query_page_number(query, request->page_token, &first))
        return NULL;

    Pb__QueueReply *reply = PB_NEW(query->arena, queue_reply);
    for (size_t i = first; i < queue->count; i++) {
        const Pb__StoredWaiter *record = queue->order[i]->record;
        if (!query_takes_owner(&filter, record->owner, record->controller))
            continue;
        if (reply->n_waiting == WAITERS_PER_PAGE) {
            reply->next_page_token = arena_printf(query->arena, "%zu", i);
            break;
        }
        Pb__Waiter *waiter = queue_describe(queue->order[i], query->arena, query->now);
        if (!query_shows_user(query, record->owner) && !query_shows_user(query, record->controller))
            waiter->owner = waiter->controller = waiter->note = NULL;
        PB_ADD(query->arena, reply, waiting, waiter);
    }
    return queue->count || authority_check_listing(query->cluster, &filter, query->err) ? reply
                                                                                        : NULL;
}
