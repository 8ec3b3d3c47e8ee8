#include "cli/fit_request.h"

#include "base/log.h"
#include "base/random.h"
#include "base/units.h"
#include "wire/claim_request.h"
#include "wire/decode.h"
#include "wire/labels.h"

#include "base/user.h"
#include <inttypes.h>
#include <unistd.h>

#define FIRST_PAUSE (50 * MILLISECOND)
#define LONGEST_PAUSE SECOND
#define QUIET_START (10 * SECOND) /* How long an aggregator with no nodes may just be starting. */

/* Leaves the field absent if neither flag is given. */
static bool read_choice(struct invocation *call, const char *on, const char *off,
                        protobuf_c_boolean *has, protobuf_c_boolean *value)
{
    *value = flags_has(call->flags, on);
    *has = *value || flags_has(call->flags, off);
    return !(*value && flags_has(call->flags, off)) ||
           FAIL(call->err, ERR_INVALID, "choose either --%s or --%s", on, off);
}

static bool fill_request(struct invocation *call, Pb__FitRequest *request)
{
    const struct flags *flags = call->flags;
    uint64_t nodes = 1;
    mono_ns max_age = -1;
    if (flags_has(flags, "gres"))
        request->gres = strings_join(call->arena, flags_values(flags, "gres"), ",");
    struct strings named = flags_list(flags, "gpu");
    if (flags_has(flags, "gpu") && !named.count)
        return FAIL(call->err, ERR_INVALID, "--gpu names no GPU");
    request->gpus = (char **)named.items;
    request->n_gpus = named.count;
    request->has_memory_bytes = flags_has(flags, "mem");
    if (request->has_memory_bytes &&
        !parse_size(flags_value(flags, "mem"), &request->memory_bytes, call->err))
        return FAIL_WITHIN(call->err, "--mem");
    request->filter = invocation_filter(call);
    if (!request->filter || !flags_count(flags, "nodes", 1, 10000, &nodes, call->err) ||
        !flags_duration(flags, "max-age", 0, 365 * DAY, &max_age, call->err))
        return false;
    PB_SET(request, nodes, (uint32_t)nodes);
    if (flags_values(flags, "same").count > 1)
        return FAIL(call->err, ERR_INVALID, "--same takes one label, and is given once");
    request->same = (char *)flags_value(flags, "same");
    if (request->same && !label_check_name(request->same, call->err))
        return FAIL_WITHIN(call->err, "--same");
    PB_SET(request, near, flags_has(flags, "near"));
    if (max_age >= 0)
        PB_SET(request, max_age_ms, (uint64_t)(max_age / MILLISECOND));
    return read_choice(call, "least-loaded", "first-fit", &request->has_least_loaded,
                       &request->least_loaded) &&
           read_choice(call, "span", "no-span", &request->has_span, &request->span);
}

Pb__FitRequest *fit_request_read(struct invocation *call)
{
    Pb__FitRequest *request = PB_NEW(call->arena, fit_request);
    return fill_request(call, request) ? request : NULL;
}

/* Says so when the answers begin to come from another aggregator than `*fallback`. */
static void note_aggregator(const struct invocation *call, const char **fallback)
{
    const char *now = gpuroll_fallback(call->client);
    if (now && now != *fallback)
        log_warning("on another aggregator, at %s, until the first is back", now);
    else if (!now && *fallback)
        log_warning("the first aggregator is back");
    *fallback = now;
}

const Pb__FitReply *fit_request_wait(struct invocation *call, fit_asker *ask, void *context)
{
    mono_ns wait = 0, pause = FIRST_PAUSE;
    if (!flags_duration(call->flags, "wait", 0, 365 * DAY, &wait, call->err) ||
        !invocation_client(call))
        return NULL;

    AUTO(arena) arena = arena_new();
    struct invocation attempt = *call;
    attempt.arena = arena;
    const char *fallback = NULL;
    for (const mono_ns started_at = clock_now(), deadline = started_at + wait;;) {
        arena_reset(arena);
        struct fit_attempt progress = {.left = deadline - earliest(clock_now(), deadline)};
        const Pb__FitReply *reply = ask(&attempt, context, &progress);
        mono_ns now = clock_now();
        progress_erase(&call->progress);
        if (progress.queued)
            continue;
        if (reply)
            note_aggregator(call, &fallback);
        bool no_nodes_yet = reply && !reply->nodes_fitting && !reply->n_rejected;
        bool worth_retrying = reply ? reply->verdict == PB__VERDICT__VERDICT_BUSY ||
                                          (no_nodes_yet && now - started_at < QUIET_START)
                                    : call->err->code == ERR_TIMEOUT;
        if (!worth_retrying || now >= deadline)
            return reply ? message_copy(call->arena, &reply->base) : NULL;
        progress_show(&call->progress, reply ? "waiting for GPUs" : "waiting for the aggregator");
        clock_sleep_until(now + pause < deadline ? now + pause : deadline);
        pause = 2 * pause < LONGEST_PAUSE ? 2 * pause : LONGEST_PAUSE;
    }
}

bool fit_request_read_ttl(struct invocation *call, protobuf_c_boolean *has, uint64_t *ttl_ms)
{
    mono_ns ttl = 0;
    bool good = flags_duration(call->flags, "ttl", 100 * MILLISECOND, 30 * DAY, &ttl, call->err);
    *has = ttl != 0;
    *ttl_ms = (uint64_t)(ttl / MILLISECOND);
    return good;
}

static bool read_tags(struct invocation *call, Pb__ClaimRequest *request)
{
    struct labels tags;
    if (!labels_split(call->arena, flags_values(call->flags, "tag"), &tags, call->err) ||
        !labels_check_tags(tags, call->err))
        return FAIL_WITHIN(call->err, "--tag");
    PB_SET_LABELS(request, tags, tags);
    return true;
}

Pb__ClaimRequest *fit_request_read_claim(struct invocation *call)
{
    Pb__ClaimRequest *request = PB_NEW(call->arena, claim_request);
    /* Use the same key for every attempt, because one that timed out may have been granted. */
    request->key = (char *)text_or(flags_value(call->flags, "key"),
                                   arena_printf(call->arena, "%" PRIx64, random_id()));
    request->note = (char *)flags_value(call->flags, "note");
    request->for_user = (char *)flags_value(call->flags, "for-user");
    request->fit = read_tags(call, request) ? fit_request_read(call) : NULL;
    return request->fit && fit_request_read_ttl(call, &request->has_ttl_ms, &request->ttl_ms)
               ? request
               : NULL;
}

struct claiming {
    Pb__ClaimRequest *request;
    struct arena *arena;
    const Pb__Claim *granted;
    uint32_t position; /* The last that the user was told. */
};

static void tell_position(struct arena *arena, struct claiming *claiming,
                          const Pb__ClaimReply *reply)
{
    const char *why = reply->fit ? reply->fit->limit : NULL, *obstacle = reply->waiting->obstacle;
    if (!why && obstacle && !text_equal(obstacle, "limit"))
        why = arena_printf(arena, "it would not fit now even if every claim ended: %s", obstacle);
    if (reply->waiting->position != claiming->position)
        log_info("waiting at position %u in the queue%s%s", reply->waiting->position,
                 why ? "; " : "", text_or(why, ""));
    claiming->position = reply->waiting->position;
}

static const Pb__FitReply *ask_claim(struct invocation *call, void *context,
                                     struct fit_attempt *attempt)
{
    struct claiming *claiming = context;
    Pb__ClaimRequest request = *claiming->request;
    if (flags_has(call->flags, "wait"))
        PB_SET(&request, wait_ms, (uint64_t)((attempt->left + MILLISECOND - 1) / MILLISECOND));
    const Pb__ClaimReply *reply = ASK(call, CLAIM, claim, &request);
    if (!reply)
        return NULL;
    attempt->queued = reply->waiting && request.wait_ms;
    if (attempt->queued)
        tell_position(call->arena, claiming, reply);
    Pb__FitReply *fit = reply->fit ? reply->fit : PB_NEW(call->arena, fit_reply);
    if (reply->claim && reply->claim->id && reply->claim->n_places) {
        claiming->granted = message_copy(claiming->arena, &reply->claim->base);
        PB_SET(fit, nodes_fitting, 1);
    }
    return fit;
}

const Pb__Claim *fit_request_claim(struct invocation *call, Pb__ClaimRequest *request,
                                   const Pb__FitReply **refusal)
{
    struct claiming claiming = {request, .arena = call->arena};
    const Pb__FitReply *fit = fit_request_wait(call, ask_claim, &claiming);
    *refusal = claiming.granted ? NULL : fit;
    if (!fit && call->err->code == ERR_TIMEOUT) {
        struct error cause = *call->err;
        error_set(
            call->err, ERR_TIMEOUT,
            "%s; if the claim was granted all the same, `gpuroll claims` lists it, and repeating the request with --key %s returns it",
            cause.message, request->key);
    }
    if (*refusal)
        fit_request_fail(call, request->fit, fit);
    return claiming.granted;
}

const char *fit_request_describe_rejections(struct arena *arena, const Pb__FitReply *reply)
{
    struct strings parts = {0};
    for (size_t i = 0; i < reply->n_rejected; i++)
        strings_add(arena, &parts,
                    arena_printf(arena, "%u %s", reply->rejected[i]->count,
                                 text_or(reply->rejected[i]->reason, "other")));
    return strings_join(arena, parts, ", ");
}

static bool has_reason(const Pb__FitReply *reply, const char *reason)
{
    for (size_t i = 0; i < reply->n_rejected; i++)
        if (text_equal(reply->rejected[i]->reason, reason))
            return true;
    return false;
}

bool fit_request_fail(struct invocation *call, const Pb__FitRequest *request,
                      const Pb__FitReply *reply)
{
    struct arena *arena = call->arena;
    struct strings parts = {0};
    if (reply->verdict == PB__VERDICT__VERDICT_NEVER && request->nodes > 1)
        strings_add(arena, &parts,
                    arena_printf(arena, "fewer than %u nodes%s%s could ever give it",
                                 request->nodes, request->same ? " with the same " : "",
                                 text_or(request->same, "")));
    if (reply->limit)
        strings_add(arena, &parts, reply->limit);
    if (reply->nodes_fitting)
        strings_add(arena, &parts,
                    arena_printf(arena, "it fits on only %s%s%s",
                                 format_count(arena, reply->nodes_fitting, "node"),
                                 request->same ? " with the same " : "",
                                 text_or(request->same, "")));
    if (reply->n_rejected)
        strings_add(arena, &parts,
                    arena_printf(arena, "nodes rejected: %s",
                                 fit_request_describe_rejections(arena, reply)));
    if (reply->verdict == PB__VERDICT__VERDICT_BUSY && has_reason(reply, "planned"))
        strings_add(arena, &parts, "what is planned is kept for the queue");
    if (request->same && has_reason(reply, "no_label"))
        strings_add(arena, &parts,
                    arena_printf(arena, "a node without the label %s never counts as the same",
                                 request->same));
    if (reply->has_free_in_ms)
        strings_add(
            arena, &parts,
            arena_printf(arena,
                         "enough will be free in %s at the latest, unless other jobs start first",
                         format_duration_ms(arena, reply->free_in_ms)));
    return FAIL(call->err, ERR_ABSENT, "%s %s; %s", gres_text_of(arena, request),
                reply->verdict == PB__VERDICT__VERDICT_BUSY
                    ? flags_has(call->flags, "wait") ? "is busy now, and the wait is over"
                                                     : "is busy now"
                : PB_KNOWN(verdict, reply->verdict) ? "can never fit"
                                                    : "does not fit",
                parts.count ? strings_join(arena, parts, "; ")
                : PB_KNOWN(verdict, reply->verdict)
                    ? "no known node matches the request"
                    : "this version does not know the aggregator's verdict");
}

void fit_request_add_cells(struct arena *arena, struct table *table, const Pb__Placement *place,
                           bool booked)
{
    struct strings indexes = {0}, shares = {0};
    for (size_t i = 0; i < place->n_indexes; i++)
        strings_add(arena, &indexes, arena_printf(arena, "%u", place->indexes[i]));
    for (size_t i = 0; !booked && i < place->n_shares; i++)
        strings_add(arena, &shares, arena_printf(arena, "%" PRIu64, place->shares[i]));
    table_text(table, strings_join(arena, indexes, ","));
    table_text(table, strings_join(arena, shares, ","));
}

void fit_request_name_user(const struct invocation *call, char **user, char **groups)
{
    *user = user_own_name(call->arena, call->timeout / 2);
    *groups = *user ? user_own_groups(call->arena, call->timeout / 2) : NULL;
    if (*groups)
        return;
    log_warning("the directory service does not answer, so GPUs that Slurm keeps for you or your "
                "groups are not counted");
    *user = *user ? *user : arena_printf(call->arena, "%u", geteuid());
    *groups = "";
}
