/* The queries about claims: `claim`, `renew`, `release` and `claims`. */
#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/claims/authority.h"
#include "core/claims/keep.h"
#include "core/claims/lease.h"
#include "core/claims/limits.h"
#include "core/claims/queue.h"
#include "core/claims/reclaim.h"
#include "core/claims/recovery.h"
#include "core/placement/select_nodes.h"
#include "core/query/claim_terms.h"
#include "core/query/handlers.h"
#include "core/query/queue.h"
#include "wire/claim_request.h"
#include "wire/decode.h"

#include <inttypes.h>

#define PLACES_PER_PAGE 1000

/* A claim is on a device, whose index may have moved since. An old claim may lack its UUIDs. */
static void update_place(struct arena *arena, const struct node *node, Pb__Placement *place)
{
    place->card_scope = node->inventory->boot_id ? "kernel" : node->inventory->agent_id;
    bool lacks_uuids = !place->n_uuids;
    for (size_t i = 0; i < place->n_ids; i++) {
        const struct gpu *gpu = node_find_gpu(node, place->ids[i]);
        place->indexes[i] = gpu && gpu->facts.configured ? gpu->index : place->indexes[i];
        if (lacks_uuids)
            PB_ADD(arena, place, uuids, (char *)text_or(gpu ? gpu->device->uuid : NULL, ""));
    }
}

static Pb__Claim *describe_claim(const struct query *query, const struct claim *claim,
                                 const Pb__StoredClaim *record)
{
    Pb__Claim *out = message_copy(query->arena, &record->claim->base);
    for (size_t p = 0; p < out->n_places; p++) {
        const struct node *node = cluster_find(query->cluster, out->places[p]->node);
        if (node)
            update_place(query->arena, node, out->places[p]);
    }
    out->key = claim->retry_key ? arena_strdup(query->arena, record->key) : NULL;
    if (!query_shows_user(query, out->owner) && !query_shows_user(query, out->controller)) {
        out->owner = out->controller = out->note = out->key = NULL;
        out->n_tags = 0;
    }
    out->has_owner_uid = false;
    out->node = out->places[0]->node;
    PB_BORROW(out, out->places[0], indexes);
    PB_BORROW(out, out->places[0], shares);
    mono_ns left = claim->expires_at > query->now ? claim->expires_at - query->now : 0;
    if (!claim_service_follows(query->claims))
        PB_SET(out, expires_in_ms, (uint64_t)(left / MILLISECOND));
    return out;
}

static bool may_grant(const struct query *query, const Pb__FitRequest *request)
{
    const char *refusal = alloc_claim_refusal(query->alloc);
    if (refusal)
        return FAIL(query->err, ERR_REFUSED, "%s", refusal);
    bool room = claim_table_check_room(&query->claims->table, request, query->err);
    query->counters->requests_rejected += !room;
    return room;
}

static Pb__ClaimReply *reply_when_stored(const struct query *query, struct claim *claim)
{
    Pb__ClaimReply *reply = PB_NEW(query->arena, claim_reply);
    reply->claim = describe_claim(query, claim, claim->record);
    if (!claim->batch)
        return reply;
    if (!claim->author)
        claim->author = arena_strdup(claim->arena, peer_name(query->caller));
    if (query->deadline > claim->wanted_until)
        claim->wanted_until = query->deadline;
    *query->wait = (struct commit_wait){.batch = claim->batch,
                                        .if_failed = "the claim cannot be stored, so it is refused",
                                        .deadline = query->deadline};
    return reply;
}

/* A limit that has come since shortens a lease. Only asking for a new length can break it. */
static bool check_new_ttl(const struct query *query, const struct claim *claim, bool has_ttl,
                          uint64_t ttl_ms)
{
    const Pb__Claim *terms = claim->record->claim;
    return !has_ttl || ttl_ms == terms->ttl_ms ||
           (claim_terms_check_ttl(ttl_ms, query->err) &&
            limits_check_ttl(query->claims, terms->owner, ttl_ms, query->err));
}

/* A renewal holds even if it cannot be stored, so only a new length that cannot is an error. */
static void renew(const struct query *query, struct claim *claim, bool has_ttl, uint64_t ttl_ms)
{
    const Pb__Claim *terms = claim->record->claim;
    ttl_ms = limits_shorten_ttl(query->claims, terms->owner, has_ttl ? ttl_ms : terms->ttl_ms);
    query->wait->batch = lease_renew(query->claims, claim, ttl_ms, query->now);
    if (has_ttl && claim->ttl_unsaved)
        query->wait->if_failed =
            "it is renewed, but a restart may undo the new length of its lease";
}

static Pb__ClaimReply *repeat_grant(const struct query *query, const Pb__ClaimRequest *request,
                                    const Pb__Claim *terms, struct claim *claim)
{
    if (!claim_terms_check_repeat(query, request, terms, claim->record) ||
        !check_new_ttl(query, claim, request->has_ttl_ms, request->ttl_ms) ||
        !authority_check_renewal(query->alloc, claim->record->claim, query->err))
        return NULL;
    /* The caller counts its lease from this reply. */
    renew(query, claim, request->has_ttl_ms, request->ttl_ms);
    return reply_when_stored(query, claim);
}

static Pb__ClaimReply *reply_busy(const struct query *query, const char *obstacle)
{
    Pb__ClaimReply *reply = PB_NEW(query->arena, claim_reply);
    Pb__ReasonCount *why = PB_NEW(query->arena, reason_count);
    why->reason = (char *)obstacle;
    PB_SET(why, count, 1);
    reply->fit = PB_NEW(query->arena, fit_reply);
    PB_SET(reply->fit, verdict, PB__VERDICT__VERDICT_BUSY);
    PB_ADD(query->arena, reply->fit, rejected, why);
    return reply;
}

/* Brings back all of a claim that the store has lost. Returns NULL if only the caller's part is to
 * be granted. Each run under the claim asks, and the first brings it back for all. */
static Pb__ClaimReply *grant_whole_again(const struct query *query, Pb__ClaimRequest request,
                                         Pb__Claim terms, bool store_lacks_it)
{
    struct claim_service *service = query->claims;
    const Pb__Claim *whole = request.lost = request.lost_whole;
    struct claim *back = claim_table_find(&service->table, whole->id);
    if (back)
        return back->record->claim->fence > whole->fence && !claim_is_ending(back) &&
                       text_equal(back->record->claim->owner, terms.owner)
                   ? reply_when_stored(query, back)
                   : NULL;
    if (!store_lacks_it || claim_service_has_released(service, whole->id, NULL))
        return NULL;

    /* Another of its nodes may be about to report, but is not waited for after the recovery. */
    const char *obstacle = reclaim_plan(service, &request, &terms, query->arena);
    if (obstacle)
        return text_equal(obstacle, CANNOT_TELL) && service->recovery.until
                   ? reply_busy(query, obstacle)
                   : NULL;
    terms.id = whole->id;
    terms.ttl_ms = limits_shorten_ttl(service, terms.owner, whole->ttl_ms);
    PB_SET(&terms, expires_in_ms,
           whole->expires_in_ms < terms.ttl_ms ? whole->expires_in_ms : terms.ttl_ms);
    PB_BORROW(&terms, whole, tags);
    if (!terms.controller && !text_equal(whole->controller, terms.owner))
        terms.controller = whole->controller;
    /* Not the request's own key, which the caller may need for its part later. */
    bool key_is_free =
        whole->key && !claim_table_find_by_key(&service->table, MAKER_OF(&terms), whole->key);
    request.key = key_is_free ? whole->key : NULL;
    back = lease_grant(service, &terms, &request, query->now);
    PB_SET(back->record, request_lost, true);
    lease_save(service, back);
    return reply_when_stored(query, back);
}

static bool check_lost(const Pb__ClaimRequest *request, struct error *err)
{
    return reclaim_check(request->lost, err) &&
           (!request->lost_whole || claim_terms_check_whole(request->lost_whole, err));
}

static Pb__ClaimReply *grant_again(const struct query *query, const Pb__ClaimRequest *request,
                                   Pb__Claim *terms)
{
    const Pb__Claim *whole = request->lost_whole;
    bool store_lacks_it = whole && recovery_lacks(query->claims, whole);
    recovery_take_lost(query->claims, whole ? whole : request->lost, query->now);
    Pb__ClaimReply *reply =
        whole ? grant_whole_again(query, *request, *terms, store_lacks_it) : NULL;
    if (reply)
        return reply;
    const char *obstacle = reclaim_plan(query->claims, request, terms, query->arena);
    return obstacle
               ? reply_busy(query, obstacle)
               : reply_when_stored(query, lease_grant(query->claims, terms, request, query->now));
}

static Pb__FitReply *find_places(const struct query *query, const struct gres_request *gres,
                                 const char *owner)
{
    Pb__FitReply *fit = select_nodes(query_context(query), gres, gres->nodes);
    limits_explain(query->claims, query->arena, owner, fit);
    return fit;
}

/* A request that is not in the queue yet first tries the GPUs that are kept for nobody. */
static Pb__ClaimReply *grant_or_wait(const struct query *query, const Pb__ClaimRequest *request,
                                     struct gres_request *gres, Pb__Claim *terms)
{
    struct claim_service *service = query->claims;
    gres_request_for_claim(gres, 0);
    gres->allowance = request->has_wait_ms ? keep_allowance(service, terms->owner, NULL)
                                           : limits_allowance(service, terms->owner);
    bool queued =
        request->has_wait_ms && queue_find_by_key(&service->queue, MAKER_OF(terms), request->key);
    Pb__FitReply *fit = queued ? NULL : find_places(query, gres, terms->owner);
    struct waiter *waiter = NULL;
    if (queued || (request->wait_ms && fit->verdict == PB__VERDICT__VERDICT_BUSY &&
                   authority_check_request(query->cluster, &gres->filter, query->err))) {
        if (!(waiter = query_join_queue(query, request, terms)))
            return NULL;
        gres_request_for_claim(gres, waiter->number);
        gres->allowance = waiter->gres.allowance;
        fit = find_places(query, gres, terms->owner);
    }

    Pb__ClaimReply *reply = PB_NEW(query->arena, claim_reply);
    reply->fit = fit;
    if (fit->verdict == PB__VERDICT__VERDICT_FITS) {
        if (waiter)
            keep_count_passes(service, waiter, fit, query->now);
        terms->gres = gres_text_of(query->arena, request->fit);
        terms->places = fit->fits;
        terms->n_places = fit->n_fits;
        if (gres->kind)
            PB_SET(terms, kind, gres->kind);
        reply = reply_when_stored(query, lease_grant(service, terms, request, query->now));
    } else if (waiter && request->wait_ms && fit->verdict == PB__VERDICT__VERDICT_BUSY) {
        query_go_on_waiting(query, waiter, request->wait_ms, reply);
        return reply;
    }
    if (waiter)
        queue_remove(service, waiter);
    return reply->claim || authority_check_request(query->cluster, &gres->filter, query->err)
               ? reply
               : NULL;
}

Pb__ClaimReply *answer_claim(const struct query *query, const Pb__ClaimRequest *given)
{
    Pb__ClaimRequest *request = arena_copy(query->arena, given, sizeof(*given));
    if (request->lost && !request->fit)
        request->fit = PB_NEW(query->arena, fit_request);
    Pb__Claim *terms = claim_terms_read(query, request);
    struct gres_request gres;
    if (!terms || !(request->lost ? check_lost(request, query->err)
                                  : gres_request_compile(query_context(query), request->fit, &gres,
                                                         query->err)))
        return NULL;
    struct claim *first =
        request->key ? claim_table_find_by_key(&query->claims->table, MAKER_OF(terms), request->key)
                     : NULL;
    if (first)
        return repeat_grant(query, request, terms, first);
    if (!may_grant(query, request->fit))
        return NULL;
    if (request->has_ttl_ms && !request->lost &&
        !limits_check_ttl(query->claims, terms->owner, terms->ttl_ms, query->err))
        return NULL;
    terms->ttl_ms = limits_shorten_ttl(query->claims, terms->owner, terms->ttl_ms);
    return request->lost ? grant_again(query, request, terms)
                         : grant_or_wait(query, request, &gres, terms);
}

/* A user whose name is still being looked up can keep a claim alive by number. */
static bool is_owner_or_controller(const struct peer *caller, const Pb__Claim *terms)
{
    return text_equal(caller->name, terms->owner) || text_equal(caller->name, MAKER_OF(terms)) ||
           (caller->name_due_at && terms->has_owner_uid && terms->owner_uid == caller->uid);
}

/* With `to_use`, an admin who has a name counts as anyone else. */
static struct claim *find_claim(const struct query *query, const char *id, bool to_use)
{
    struct claim *claim = claim_table_find(&query->claims->table, text_or(id, ""));
    const struct peer *caller = query->caller;
    bool any_owner = caller->role == ROLE_ADMIN && !(to_use && caller->name);
    if (!claim || claim->batch)
        error_set(query->err, ERR_ABSENT, "there is no claim '%.100s'; it may have expired",
                  text_or(id, ""));
    else if (!any_owner && !is_owner_or_controller(caller, claim->record->claim))
        error_set(query->err, ERR_REFUSED, "claim %s belongs to %s, not to %s", id,
                  query->hide_names ? "someone else" : claim->record->claim->owner, caller->name);
    else
        return claim;
    return NULL;
}

Pb__RenewReply *answer_renew(const struct query *query, const Pb__RenewRequest *request)
{
    if (request->has_ttl_ms && request->has_at_least_ms) {
        error_set(query->err, ERR_INVALID, "a renewal has ttl_ms or at_least_ms, not both");
        return NULL;
    }
    struct claim *claim = find_claim(query, request->id, request->has_at_least_ms);
    if (!claim || !check_new_ttl(query, claim, request->has_ttl_ms, request->ttl_ms) ||
        !authority_check_renewal(query->alloc, claim->record->claim, query->err))
        return NULL;
    if (claim_is_ending(claim)) {
        *query->wait =
            (struct commit_wait){.batch = lease_end(query->claims, claim),
                                 .if_failed = "it cannot be renewed, and its end cannot be stored"};
        error_set(query->err, ERR_ABSENT, "there is no claim '%s'; it may have expired",
                  request->id);
        return NULL;
    }
    if (!request->has_at_least_ms)
        renew(query, claim, request->has_ttl_ms, request->ttl_ms);
    else if (request->at_least_ms)
        query->wait->batch =
            lease_keep_alive(query->claims, claim, request->at_least_ms, query->now);
    if (claim->remainder)
        *query->wait = (struct commit_wait){
            .batch = lease_save(query->claims, claim),
            .if_failed = "it has lapsed on some of its nodes, which cannot be stored"};
    Pb__RenewReply *reply = PB_NEW(query->arena, renew_reply);
    reply->claim =
        describe_claim(query, claim, claim->remainder ? claim->remainder : claim->record);
    return reply;
}

Pb__ReleaseReply *answer_release(const struct query *query, const Pb__ReleaseRequest *request)
{
    Pb__ReleaseReply *reply = PB_NEW(query->arena, release_reply);
    reply->id = request->id;
    if (!claim_table_find(&query->claims->table, text_or(request->id, "")) && request->key &&
        claim_service_has_released(query->claims, request->id, request->key))
        return reply;

    struct claim *claim = find_claim(query, request->id, false);
    if (!claim)
        return NULL;
    claim_service_note_release(query->claims, request->id, request->key, peer_name(query->caller));
    *query->wait =
        (struct commit_wait){.batch = lease_release(query->claims, claim, peer_name(query->caller)),
                             .if_failed = "it keeps its GPUs until its release can be stored"};
    return reply;
}

static bool is_wanted(const struct query *query, const struct filter *filter,
                      const Pb__Claim *terms)
{
    bool on_node = !filter->nodes && !filter->labels;
    for (size_t i = 0; !on_node && i < terms->n_places; i++)
        on_node = filter_takes_name(filter, query->cluster, terms->places[i]->node);
    return on_node && query_takes_owner(filter, terms->owner, terms->controller);
}

Pb__ClaimsReply *answer_claims(const struct query *query, const Pb__ClaimsRequest *request)
{
    struct filter filter;
    uint64_t first = 0;
    if (!query_filter(query,
                      &(Pb__Filter){.nodes = request->nodes,
                                    .labels = request->labels,
                                    .users = request->owners},
                      &filter) ||
        !query_page_number(query, request->page_token, &first))
        return NULL;

    Pb__ClaimsReply *reply = PB_NEW(query->arena, claims_reply);
    size_t places = 0;
    for (const struct claim *claim = query->claims->table.claims; claim; claim = claim->hh.next) {
        const Pb__Claim *terms = claim->record->claim;
        if (terms->fence < first || claim->batch || !is_wanted(query, &filter, terms))
            continue;
        if (places >= PLACES_PER_PAGE) {
            reply->next_page_token = arena_printf(query->arena, "%" PRIu64, terms->fence);
            break;
        }
        places += terms->n_places;
        PB_ADD(query->arena, reply, claims, describe_claim(query, claim, claim->record));
    }
    return reply->n_claims || authority_check_listing(query->cluster, &filter, query->err) ? reply
                                                                                           : NULL;
}
