#include "cli/claim_keeper.h"

#include "agent_ipc/agent.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/child.h"
#include "cli/claim_part.h"
#include "wire/decode.h"
#include "wire/device.h"

#define RETRY_AFTER (200 * MILLISECOND)
#define YIELD_WAIT SECOND /* A later run that finds our command at work gives way within this. */
#define CONFIRM_WAIT (10 * SECOND)
#define BORROWED_LEASE MINUTE /* How far ahead a borrowed claim is kept alive. */

enum outcome {
    HELD,
    NO_ANSWER,
    LOST,  /* The claim has ended, but its GPUs may yet be had again. */
    TAKEN, /* Someone else has them, or they are out of service. */
};

static mono_ns renewal_period(const struct claim_keeper *keeper)
{
    return earliest(keeper->lease / 3, CLAIM_KEEPER_LONGEST_PERIOD);
}

static enum outcome held_from(struct claim_keeper *keeper, mono_ns asked_at, uint64_t ttl_ms)
{
    keeper->lease = (mono_ns)ttl_ms * MILLISECOND;
    if (keeper->borrowed)
        keeper->lease = earliest(keeper->lease, BORROWED_LEASE);
    keeper->lease_end = keeper->keep_going ? INT64_MAX : asked_at + keeper->lease;
    return HELD;
}

static void remember_whole(struct claim_keeper *keeper, const Pb__Claim *claim)
{
    arena_reset(keeper->whole_arena);
    keeper->whole = message_copy(keeper->whole_arena, &claim->base);
}

static enum outcome renew(struct claim_keeper *keeper, struct invocation *attempt)
{
    Pb__RenewRequest *request = PB_NEW(attempt->arena, renew_request);
    request->id = keeper->claim->id;
    if (keeper->borrowed)
        PB_SET(request, at_least_ms, BORROWED_LEASE / MILLISECOND);
    else /* Our pace depends on the lease, so undo any `gpuroll renew --ttl`. */
        PB_SET(request, ttl_ms, keeper->claim->ttl_ms);
    mono_ns asked_at = clock_now();
    const Pb__RenewReply *reply = ASK(attempt, RENEW, renew, request);
    if (!reply && attempt->err->code != ERR_ABSENT)
        return NO_ANSWER;

    const Pb__Claim *now = reply ? reply->claim : NULL;
    if (now && keeper->borrowed && !keeper->enclosing_run)
        remember_whole(keeper, now);
    if (now && !strings_contain(PB_STRINGS(now, lapsed_nodes), keeper->claim->places[0]->node))
        return held_from(keeper, asked_at, now->ttl_ms); /* A limit may have shortened it. */
    return claim_part_run_is_alive(keeper->enclosing_run)
               ? held_from(keeper, asked_at, keeper->claim->ttl_ms)
               : LOST;
}

/* The claim, under the name that this node has now. The agent may have been renamed. */
static Pb__Claim *claim_on_this_node(const struct claim_keeper *keeper, struct invocation *attempt)
{
    struct arena *arena = attempt->arena;
    Pb__Claim *claim = message_copy(arena, &keeper->claim->base);
    Pb__NodeRequest *request = PB_NEW(arena, node_request);
    request->name = (char *)agent_node_name(arena, keeper->state_dir, attempt->err);
    Pb__Placement *place = claim->places[0];
    if (!request->name || text_equal(request->name, place->node))
        return claim;

    const Pb__NodeReply *node = ASK(attempt, NODE, node, request);
    char *name = node && node->node ? node->node : request->name;
    for (size_t i = 0; i < place->n_ids; i++)
        place->ids[i] =
            arena_printf(arena, "%s%s", name, text_or(text_after(place->ids[i], place->node), ""));
    claim->node = place->node = name;
    return claim;
}

/* Compares the ids without their node, whose name may have changed. So may an address. */
static bool same_gpus(const Pb__Placement *a, const Pb__Placement *b)
{
    bool same = a->n_ids == b->n_ids;
    for (size_t i = 0; same && i < a->n_ids; i++)
        same = text_equal(text_after(a->ids[i], a->node), text_after(b->ids[i], b->node)) ||
               (place_uuid(a, i) && text_equal(place_uuid(a, i), place_uuid(b, i)));
    return same;
}

/* Fills the error with why the aggregator refused. */
static enum outcome read_refusal(const Pb__FitReply *fit, struct error *err)
{
    const char *reason = fit && fit->n_rejected ? text_or(fit->rejected[0]->reason, "") : "";
    if (text_equal(reason, "unknown")) {
        error_set(err, ERR_REFUSED, "the aggregator does not know their state");
        return LOST;
    }
    bool in_use = text_equal(reason, "claimed") || text_equal(reason, "occupied");
    error_set(err, ERR_REFUSED, "%s (%s)",
              in_use ? "someone else has its GPUs" : "its GPUs cannot be claimed again", reason);
    return TAKEN;
}

static enum outcome take_back(struct claim_keeper *keeper, struct invocation *attempt)
{
    Pb__ClaimRequest *request = message_copy(attempt->arena, &keeper->request->base);
    request->lost = claim_on_this_node(keeper, attempt);
    if (keeper->borrowed &&
        text_equal(request->lost->places[0]->node, keeper->claim->places[0]->node))
        request->lost_whole = keeper->whole;
    mono_ns asked_at = clock_now();
    const Pb__ClaimReply *reply = ASK(attempt, CLAIM, claim, request);
    if (!reply)
        return LOST;
    if (!reply->claim || !reply->claim->id || !reply->claim->n_places)
        return read_refusal(reply->fit, attempt->err);

    if (request->lost_whole && text_equal(reply->claim->id, keeper->claim->id)) {
        log_warning("the aggregator had lost claim %s; took all of it back", reply->claim->id);
        remember_whole(keeper, reply->claim);
        return held_from(keeper, asked_at, reply->claim->ttl_ms);
    }

    /* An aggregator that does not know `lost` takes this for an ordinary request. */
    if (!same_gpus(reply->claim->places[0], request->lost->places[0])) {
        struct gpuroll_error ignored;
        gpuroll_release(attempt->client, reply->claim->id, &ignored);
        error_set(attempt->err, ERR_REFUSED, "the aggregator is too old to give its GPUs back");
        return TAKEN;
    }
    claim_part_note_new_claim(attempt->arena, reply->claim->id);
    log_warning("claim %s had ended; took its GPUs back as claim %s", keeper->claim->id,
                reply->claim->id);
    keeper->claim = message_copy(keeper->call->arena, &reply->claim->base);
    keeper->borrowed = false;
    keeper->enclosing_run = NULL;
    return held_from(keeper, asked_at, keeper->claim->ttl_ms);
}

static bool confirm(struct claim_keeper *keeper)
{
    struct invocation *call = keeper->call;
    for (mono_ns deadline = clock_now() + CONFIRM_WAIT;;) {
        enum outcome outcome = renew(keeper, call);
        if (outcome == LOST)
            return FAIL(call->err, ERR_REFUSED,
                        "claim %s has ended before the command could start; give a longer --ttl",
                        keeper->claim->id);
        if (outcome == HELD || call->err->code != ERR_TIMEOUT || clock_now() > deadline)
            return outcome == HELD;
    }
}

bool claim_keeper_confirm(struct claim_keeper *keeper, struct gpu_lock *lock)
{
    for (bool waited = false; !gpu_lock_take(lock); waited = true) {
        if (!waited)
            log_info("waiting for the command of an earlier run to leave the GPUs");
        if (child_signal_is_held())
            return FAIL(keeper->call->err, ERR_REFUSED, "interrupted before the command started");
        if (!confirm(keeper))
            return false;
        clock_sleep_until(clock_now() + earliest(renewal_period(keeper), RETRY_AFTER));
    }
    /* This command never gives way, so it must not keep the next one waiting. */
    if (keeper->keep_going) {
        gpu_lock_drop(lock);
        lock->names.count = 0;
    }
    return confirm(keeper);
}

static void report(const struct claim_keeper *keeper, enum outcome outcome, const char *cause)
{
    const char *id = keeper->claim->id;
    if (outcome == NO_ANSWER)
        log_warning("cannot renew claim %s: %s; still trying", id, cause);
    else if (outcome == LOST)
        log_warning("claim %s has ended, and its GPUs cannot be taken back yet: %s; %s", id, cause,
                    keeper->keep_going ? "the command goes on" : "the command is paused meanwhile");
    else if (outcome == TAKEN)
        log_warning("claim %s has ended, and %s; %s", id, cause,
                    keeper->keep_going ? "the command goes on" : "stopping the command");
}

bool claim_keeper_run(struct claim_keeper *keeper)
{
    struct invocation *call = keeper->call;
    AUTO(arena) arena = arena_new();
    struct error err = {0};
    struct invocation attempt = *call;
    attempt.arena = arena;
    attempt.err = &err;

    enum outcome last = HELD, told = HELD;
    mono_ns quiet_until = 0;
    for (mono_ns ask_at = clock_now() + renewal_period(keeper);
         !child_wait(ask_at, &call->exit_status);) {
        arena_reset(arena);
        mono_ns asked_at = clock_now();
        enum outcome outcome = last == LOST || last == TAKEN ? LOST : renew(keeper, &attempt);
        if (outcome == LOST && !keeper->keep_going)
            child_pause();
        if (outcome == LOST)
            outcome = take_back(keeper, &attempt);
        if (outcome == TAKEN && last != TAKEN) {
            clock_sleep_until(clock_now() + YIELD_WAIT);
            outcome = take_back(keeper, &attempt);
        }

        if (outcome == HELD)
            child_set_lease(keeper->lease_end);
        /* A takeover is over before the lease is in danger, and is not worth a word. */
        if (outcome == NO_ANSWER && last != NO_ANSWER)
            quiet_until = asked_at + earliest(keeper->lease / 3, TAKEOVER_WAIT);
        if (outcome != told && (outcome != NO_ANSWER || clock_now() >= quiet_until))
            report(keeper, told = outcome, err.message);
        last = outcome;
        ask_at =
            asked_at + (outcome == HELD || outcome == TAKEN ? renewal_period(keeper) : RETRY_AFTER);
        if (outcome == TAKEN && !keeper->keep_going) {
            child_end();
            ask_at = INT64_MAX;
        }
    }
    return last != TAKEN || keeper->keep_going ||
           FAIL(
               call->err, ERR_REFUSED,
               "the command was stopped because its claim was lost; --keep-going would let it run");
}

static bool leader_is_elected(struct invocation attempt)
{
    struct error ignored;
    attempt.err = &ignored;
    const Pb__LeaderReply *reply =
        ASK(&attempt, LEADER, leader, PB_NEW(attempt.arena, leader_request));
    return reply && reply->elected;
}

void claim_keeper_release(const struct claim_keeper *keeper)
{
    struct gpuroll_error error;
    mono_ns deadline = clock_now() + TAKEOVER_WAIT;
    const char *id = keeper->claim->id;
    while (!keeper->borrowed && !gpuroll_release(keeper->call->client, id, &error) &&
           error.code != GPUROLL_NOT_FOUND) {
        if (error.code != GPUROLL_TIMEOUT || clock_now() > deadline ||
            !leader_is_elected(*keeper->call)) {
            log_warning("claim %s is left to expire: %s", id, error.message);
            return;
        }
    }
}
