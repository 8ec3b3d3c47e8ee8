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
#include "core/query/handlers.h"
#include "core/query/queue.h"
#include "wire/claim_request.h"
#include "wire/decode.h"

#include <inttypes.h>

#define DEFAULT_TTL_MS 60000
#define MIN_TTL_MS 100
#define MAX_KEY_BYTES 256
#define MAX_NOTE_BYTES 256
#define MAX_REQUEST_BYTES 65536 /* It is kept with the claim. */
#define MAX_OWNER_BYTES 63
#define PLACES_PER_PAGE 1000

static Pb__Claim *describe_claim(const struct query *query, const struct claim *claim,
                                 const Pb__StoredClaim *record)
{
    Pb__Claim *out = message_copy(query->arena, &record->claim->base);
    /* A claim is on a device, whose index may have moved since. */
    for (size_t p = 0; p < out->n_places; p++) {
        Pb__Placement *place = out->places[p];
        const struct node *node = cluster_find(query->cluster, place->node);
        if (node)
            place->card_scope = node->inventory->boot_id ? "kernel" : node->inventory->agent_id;
        for (size_t i = 0; node && i < place->n_ids; i++) {
            const struct gpu *gpu = node_find_gpu(node, place->ids[i]);
            place->indexes[i] = gpu && gpu->facts.configured ? gpu->index : place->indexes[i];
        }
    }
    if (!query_shows_user(query, out->owner))
        out->owner = out->note = NULL;
    out->has_owner_uid = false;
    out->node = out->places[0]->node;
    PB_BORROW(out, out->places[0], indexes);
    PB_BORROW(out, out->places[0], shares);
    mono_ns left = claim->expires_at > query->now ? claim->expires_at - query->now : 0;
    PB_SET(out, expires_in_ms, (uint64_t)(left / MILLISECOND));
    return out;
}

static bool check_ttl(uint64_t ttl_ms, struct error *err)
{
    return (ttl_ms >= MIN_TTL_MS && ttl_ms <= MAX_TTL_MS) ||
           FAIL(err, ERR_INVALID, "a lease lasts from 100ms to 30d");
}

static bool check_request(const struct query *query, const Pb__ClaimRequest *request,
                          const Pb__Claim *terms)
{
    if (!request->fit)
        return FAIL(query->err, ERR_INVALID, "the claim does not say what it wants");
    if (pb__fit_request__get_packed_size(request->fit) > MAX_REQUEST_BYTES)
        return FAIL(query->err, ERR_INVALID, "the request has over %d bytes", MAX_REQUEST_BYTES);
    if (!*terms->owner || strlen(terms->owner) > MAX_OWNER_BYTES)
        return FAIL(query->err, ERR_INVALID, "an owner's name has 1 to %d bytes", MAX_OWNER_BYTES);
    if (request->key && (!*request->key || strlen(request->key) > MAX_KEY_BYTES))
        return FAIL(query->err, ERR_INVALID, "a key has 1 to %d bytes", MAX_KEY_BYTES);
    if (request->has_wait_ms && (!request->key || request->lost))
        return FAIL(query->err, ERR_INVALID, "only a new claim can wait, and it needs a key");
    if (terms->note &&
        (strlen(terms->note) > MAX_NOTE_BYTES || !text_is_clean(terms->note, strlen(terms->note))))
        return FAIL(query->err, ERR_INVALID, "a note is one line of at most %d bytes",
                    MAX_NOTE_BYTES);
    return check_ttl(terms->ttl_ms, query->err);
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
           (check_ttl(ttl_ms, query->err) &&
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
                                    struct claim *claim)
{
    if (!bytes_equal(message_pack(query->arena, &request->fit->base),
                     message_pack(query->arena, &claim->record->request->base))) {
        error_set(query->err, ERR_INVALID,
                  "claim %s has the key '%s', and asked for something else",
                  claim->record->claim->id, request->key);
        return NULL;
    }
    if (!check_new_ttl(query, claim, request->has_ttl_ms, request->ttl_ms) ||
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
    request.key = NULL; /* The caller may need it for its part later. */
    return reply_when_stored(query, lease_grant(service, &terms, &request, query->now));
}

static bool check_lost(const Pb__ClaimRequest *request, struct error *err)
{
    const Pb__Claim *whole = request->lost_whole;
    return reclaim_check(request->lost, err) &&
           (!whole || (reclaim_check(whole, err) && check_ttl(whole->ttl_ms, err) &&
                       (lease_is_id(whole->id) ||
                        FAIL(err, ERR_INVALID, "the lost claim's id is not one of gpuroll's"))));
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
        request->has_wait_ms && queue_find_by_key(&service->queue, terms->owner, request->key);
    Pb__FitReply *fit = queued ? NULL : find_places(query, gres, terms->owner);
    struct waiter *waiter = NULL;
    if (queued || (request->wait_ms && fit->verdict == PB__VERDICT__VERDICT_BUSY &&
                   authority_check_request(query->cluster, &gres->filter, query->err))) {
        if (!(waiter = query_join_queue(query, request, terms->owner)))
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
    Pb__Claim *terms = PB_NEW(query->arena, claim);
    terms->owner = (char *)text_or(query->caller->name, text_or(request->owner, "anonymous"));
    PB_SET(terms, ttl_ms, request->has_ttl_ms ? request->ttl_ms : DEFAULT_TTL_MS);
    terms->note = request->lost && !request->note ? request->lost->note : request->note;
    if (text_equal(terms->owner, request->user) && request->has_uid)
        PB_SET(terms, owner_uid, request->uid);
    struct gres_request gres;
    if (!check_request(query, request, terms) ||
        !(request->lost
              ? check_lost(request, query->err)
              : gres_request_compile(query_context(query), request->fit, &gres, query->err)))
        return NULL;
    struct claim *first =
        request->key ? claim_table_find_by_key(&query->claims->table, terms->owner, request->key)
                     : NULL;
    if (first)
        return repeat_grant(query, request, first);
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
static bool is_owner(const struct peer *caller, const Pb__Claim *terms)
{
    return text_equal(caller->name, terms->owner) ||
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
    else if (!any_owner && !is_owner(caller, claim->record->claim))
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
    claim_service_note_release(query->claims, request->id, request->key);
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
    return on_node && (!filter->users.count || strings_contain(filter->users, terms->owner));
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
