/* `silence`, `unsilence` and `silences`. */
#include "base/text.h"
#include "core/claims/silence_store.h"
#include "core/cluster/hash.h"
#include "core/query/handlers.h"
#include "wire/decode.h"
#include "wire/degraded.h"

#include <inttypes.h>

enum {
    MAX_SILENCES = 256,
    MAX_TEXT_BYTES = 256,
    MAX_NODES_BYTES = 16384,
};
#define LONGEST_MS ((uint64_t)(366 * DAY / MILLISECOND))

static Pb__Silence *describe(const struct query *query, const struct silence *silence)
{
    Pb__Silence *shown = message_copy(query->arena, &silence->record->silence->base);
    uint64_t now_ms = silence_store_unix_ms(query->claims, query->now);
    uint64_t end_ms = silence->record->end_unix_ms;
    PB_SET(shown, expires_in_ms, end_ms > now_ms ? end_ms - now_ms : 0);
    if (query->hide_names)
        shown->by = shown->reason = NULL;
    return shown;
}

static bool check_terms(const Pb__SilenceRequest *request, struct error *err)
{
    if (!*text_or(request->code, "") || !*text_or(request->nodes, "") ||
        !*text_or(request->reason, "") || !request->for_ms)
        return FAIL(err, ERR_INVALID, "a silence needs a code, nodes, a reason and a length");
    if (request->for_ms > LONGEST_MS)
        return FAIL(err, ERR_INVALID, "a silence lasts for at most a year");
    if (request->match && !*request->match)
        return FAIL(err, ERR_INVALID, "the text to match is empty");
    if (strlen(request->reason) > MAX_TEXT_BYTES ||
        strlen(text_or(request->match, "")) > MAX_TEXT_BYTES)
        return FAIL(err, ERR_INVALID, "a reason, or a text to match, has at most %d bytes",
                    MAX_TEXT_BYTES);
    return strlen(request->nodes) <= MAX_NODES_BYTES ||
           FAIL(err, ERR_INVALID, "a silence's host list has at most %d bytes", MAX_NODES_BYTES);
}

/* A misspelt code or node would silence nothing, and say nothing. Hardware may be silenced before
 * the work on it starts. */
static bool check_target(const struct query *query, const Pb__SilenceRequest *request)
{
    Pb__ProblemsRequest problems = PB__PROBLEMS_REQUEST__INIT;
    problems.nodes = request->nodes;
    const Pb__ProblemsReply *found = answer_problems(query, &problems);
    if (!found)
        return false;
    struct strings codes = {0}, hardware = degraded_finding_codes();
    for (size_t i = 0; i < hardware.count; i++)
        strings_add(query->arena, &codes, hardware.items[i]);
    strings_add(query->arena, &codes, "node-stale");
    for (size_t i = 0; i < found->n_findings; i++)
        if (found->findings[i]->nodes && !strings_contain(codes, found->findings[i]->code))
            strings_add(query->arena, &codes, found->findings[i]->code);
    return strings_contain(codes, request->code) ||
           FAIL(query->err, ERR_INVALID, "these nodes have no finding '%.100s'; %s", request->code,
                text_suggest(query->arena, request->code, codes));
}

static void wait_for(const struct query *query, uint64_t batch)
{
    *query->wait = (struct commit_wait){.batch = batch,
                                        .if_failed = "it is in force, but a restart may undo it"};
}

Pb__SilenceReply *answer_silence(const struct query *query, const Pb__SilenceRequest *request)
{
    if (!check_terms(request, query->err))
        return NULL;
    Pb__Silence *terms = PB_NEW(query->arena, silence);
    uint64_t hash =
        hash_text(hash_text(hash_text(0, request->code), request->nodes), request->match);
    terms->id = arena_printf(query->arena, "s%012" PRIx64, hash >> 16);
    terms->code = request->code;
    terms->nodes = request->nodes;
    terms->match = request->match;
    terms->reason = request->reason;
    terms->by = (char *)peer_name(query->caller);

    const struct silences *all = cluster_silences(query->cluster);
    bool is_new = !silences_find(all, terms->id);
    if (is_new && all->count >= MAX_SILENCES) {
        error_set(query->err, ERR_REFUSED, "there are %d silences already; end one first",
                  MAX_SILENCES);
        return NULL;
    }
    if (is_new && !check_target(query, request))
        return NULL;

    Pb__StoredSilence *record = PB_NEW(query->arena, stored_silence);
    record->silence = terms;
    PB_SET(record, end_unix_ms, silence_store_unix_ms(query->claims, query->now) + request->for_ms);
    struct silence *silence = silence_new(record, query->err);
    if (!silence)
        return NULL;
    Pb__SilenceReply *reply = PB_NEW(query->arena, silence_reply);
    reply->silence = describe(query, silence);
    wait_for(query, silence_store_add(query->claims, silence));
    return reply;
}

Pb__UnsilenceReply *answer_unsilence(const struct query *query, const Pb__UnsilenceRequest *request)
{
    const struct silence *silence = silences_find(cluster_silences(query->cluster), request->id);
    if (!silence) {
        error_set(query->err, ERR_ABSENT, "there is no silence '%.100s'; see 'gpuroll silences'",
                  text_or(request->id, ""));
        return NULL;
    }
    Pb__UnsilenceReply *reply = PB_NEW(query->arena, unsilence_reply);
    reply->silence = describe(query, silence);
    reply->silence->expires_in_ms = 0;
    wait_for(query, silence_store_remove(query->claims, silence));
    return reply;
}

static int compare_ends(const void *left, const void *right)
{
    const Pb__Silence *a = *(Pb__Silence *const *)left, *b = *(Pb__Silence *const *)right;
    int order = COMPARE(a->expires_in_ms, b->expires_in_ms);
    return order ? order : text_compare(a->id, b->id);
}

Pb__SilencesReply *answer_silences(const struct query *query, const Pb__SilencesRequest *request)
{
    (void)request;
    const struct silences *all = cluster_silences(query->cluster);
    Pb__SilencesReply *reply = PB_NEW(query->arena, silences_reply);
    for (size_t i = 0; i < all->count; i++)
        PB_ADD(query->arena, reply, silences, describe(query, all->items[i]));
    sort(reply->silences, reply->n_silences, sizeof(*reply->silences), compare_ends);
    return reply;
}
