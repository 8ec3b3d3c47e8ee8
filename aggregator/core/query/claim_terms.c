#include "core/query/claim_terms.h"

#include "base/text.h"
#include "core/claims/lease.h"
#include "core/claims/reclaim.h"
#include "core/query/authz.h"
#include "wire/claim_request.h"
#include "wire/decode.h"
#include "wire/labels.h"

#define DEFAULT_TTL_MS 60000
#define MIN_TTL_MS 100
#define MAX_KEY_BYTES 256
#define MAX_NOTE_BYTES 256
#define MAX_REQUEST_BYTES 65536 /* It is kept with the claim. */
#define MAX_OWNER_BYTES 63

bool claim_terms_check_ttl(uint64_t ttl_ms, struct error *err)
{
    return (ttl_ms >= MIN_TTL_MS && ttl_ms <= MAX_TTL_MS) ||
           FAIL(err, ERR_INVALID, "a lease lasts from 100ms to 30d");
}

/* Accepts NULL. */
static bool check_length(const char *what, const char *text, size_t most, struct error *err)
{
    return !text || (*text && strlen(text) <= most) ||
           FAIL(err, ERR_INVALID, "%s has 1 to %zu bytes", what, most);
}

static bool check_texts(const Pb__Claim *terms, const char *key, struct error *err)
{
    if (terms->note &&
        (strlen(terms->note) > MAX_NOTE_BYTES || !text_is_clean(terms->note, strlen(terms->note))))
        return FAIL(err, ERR_INVALID, "a note is one line of at most %d bytes", MAX_NOTE_BYTES);
    return check_length("an owner's name", terms->owner, MAX_OWNER_BYTES, err) &&
           check_length("a controller's name", terms->controller, MAX_OWNER_BYTES, err) &&
           check_length("a key", key, MAX_KEY_BYTES, err) &&
           labels_check_tags(PB_LABELS(terms, tags), err) &&
           claim_terms_check_ttl(terms->ttl_ms, err);
}

static bool check_request(const Pb__ClaimRequest *request, struct error *err)
{
    if (!request->fit)
        return FAIL(err, ERR_INVALID, "the claim does not say what it wants");
    if (pb__fit_request__get_packed_size(request->fit) > MAX_REQUEST_BYTES)
        return FAIL(err, ERR_INVALID, "the request has over %d bytes", MAX_REQUEST_BYTES);
    return !request->has_wait_ms || (request->key && !request->lost) ||
           FAIL(err, ERR_INVALID, "only a new claim can wait, and it needs a key");
}

/* A controller that takes back a lost claim does so for the same user. */
static bool name_owner(const struct query *query, const Pb__ClaimRequest *request, Pb__Claim *terms)
{
    char *caller = (char *)text_or(query->caller->name, text_or(request->owner, "anonymous"));
    char *user = request->for_user;
    if (!user && request->lost && text_equal(request->lost->controller, caller))
        user = request->lost->owner;
    terms->owner = user ? user : caller;
    if (text_equal(terms->owner, caller))
        return true;
    terms->controller = caller;
    if (strchr(terms->owner, ','))
        return FAIL(query->err, ERR_INVALID, "a claim is for one user, whose name has no comma");
    bool allowed = authz_may_claim_for_others(query->cluster, query->caller, query->err);
    query->counters->requests_rejected += !allowed;
    return allowed;
}

Pb__Claim *claim_terms_read(const struct query *query, const Pb__ClaimRequest *request)
{
    Pb__Claim *terms = PB_NEW(query->arena, claim);
    if (!check_request(request, query->err) || !name_owner(query, request, terms))
        return NULL;
    if (text_equal(terms->owner, request->user) && request->has_uid)
        PB_SET(terms, owner_uid, request->uid);
    PB_SET(terms, ttl_ms, request->has_ttl_ms ? request->ttl_ms : DEFAULT_TTL_MS);
    terms->note = request->lost && !request->note ? request->lost->note : request->note;
    PB_BORROW(terms, request, tags);
    if (request->lost && !request->n_tags)
        PB_BORROW(terms, request->lost, tags);
    return check_texts(terms, request->key, query->err) ? terms : NULL;
}

bool claim_terms_check_whole(const Pb__Claim *whole, struct error *err)
{
    return reclaim_check(whole, err) && check_texts(whole, whole->key, err) &&
           (lease_is_id(whole->id) ||
            FAIL(err, ERR_INVALID, "the lost claim's id is not one of gpuroll's"));
}

static bool has_same_tags(const Pb__Claim *a, const Pb__Claim *b)
{
    for (size_t i = 0; i < a->n_tags; i++)
        if (!text_equal(a->tags[i]->value, labels_find(PB_LABELS(b, tags), a->tags[i]->name)))
            return false;
    return a->n_tags == b->n_tags;
}

static bool has_same_request(struct arena *arena, const Pb__FitRequest *fit,
                             const Pb__StoredClaim *first)
{
    return bytes_equal(message_pack(arena, &fit->base),
                       message_pack(arena, &first->request->base)) ||
           (first->request_lost && text_equal(gres_text_of(arena, fit), first->claim->gres) &&
            (fit->nodes ? fit->nodes : 1) == first->claim->n_places);
}

bool claim_terms_check_repeat(const struct query *query, const Pb__ClaimRequest *request,
                              const Pb__Claim *terms, const Pb__StoredClaim *first)
{
    const char *difference = NULL;
    if (!has_same_request(query->arena, request->fit, first))
        difference = "asked for something else";
    else if (!text_equal(terms->owner, first->claim->owner))
        difference = "is for another user";
    else if (terms->n_tags && !has_same_tags(terms, first->claim))
        difference = "has other tags";
    return !difference || FAIL(query->err, ERR_INVALID, "claim %s has the key '%s', and %s",
                               first->claim->id, request->key, difference);
}
