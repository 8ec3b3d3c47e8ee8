#include "core/cluster/agent_sessions.h"

#include "base/text.h"

#include <string.h>

enum {
    /* One alternation could be a dead agent's last report, overtaken by its successor's first. */
    CLASH_ALTERNATIONS = 2,
    STEADY_LOADS = 3,
    DRIFT_DIVISOR = 2000, /* Two clocks can drift apart by 500 ppm. */
};

#define STEADY_TIME (3 * SECOND)
#define STEADY_TOLERANCE (30 * MILLISECOND) /* Reports wait for a tick. */
#define BRIEF_DELAY (250 * MILLISECOND)

static void session_free(struct agent_session *session)
{
    free(session->origin);
    free(session->address);
    free(session->inventory);
    free(session);
}

void agent_sessions_clear(struct agent_sessions *sessions)
{
    while (sessions->count)
        session_free(sessions->items[--sessions->count]);
}

/* Returns `count` if there is no such session. */
static size_t find(const struct agent_sessions *sessions, uint64_t incarnation)
{
    size_t i = 0;
    while (i < sessions->count && sessions->items[i]->incarnation != incarnation)
        i++;
    return i;
}

static void drop(struct agent_sessions *sessions, size_t index)
{
    session_free(sessions->items[index]);
    sessions->items[index] = sessions->items[--sessions->count];
}

static struct agent_session *add(struct agent_sessions *sessions, const Pb__Inventory *inventory,
                                 const char *peer, mono_ns now)
{
    if (sessions->count == MAX_AGENT_SESSIONS) {
        size_t quietest = 1;
        for (size_t i = 2; i < sessions->count; i++)
            if (sessions->items[i]->heard_at < sessions->items[quietest]->heard_at)
                quietest = i;
        drop(sessions, quietest);
    }

    AUTO(arena) arena = arena_new();
    struct agent_session *session = xcalloc(1, sizeof(*session));
    session->incarnation = inventory->incarnation;
    session->heard_at = now;
    session->address = xstrdup(text_or(text_after(peer, "::ffff:"), peer));
    session->origin =
        xstrdup(inventory->host ? arena_printf(arena, "%s at %s", inventory->host, peer) : peer);
    return sessions->items[sessions->count++] = session;
}

void agent_sessions_take_inventory(struct agent_sessions *sessions, const struct report *report,
                                   const char *peer, mono_ns now)
{
    const Pb__Inventory *inventory = report->inventory;
    size_t index = find(sessions, inventory->incarnation);
    const struct agent_session *known = index < sessions->count ? sessions->items[index] : NULL;
    if (known && (inventory->generation < known->generation ||
                  (inventory->generation == known->generation && (!index || known->inventory))))
        return;

    struct agent_session *session =
        index < sessions->count ? sessions->items[index] : add(sessions, inventory, peer, now);
    session->inventory = xrealloc(session->inventory, report->bytes.size);
    memcpy(session->inventory, report->bytes.data, report->bytes.size);
    session->inventory_size = report->bytes.size;
    session->n_devices = inventory->n_devices;
    session->generation = inventory->generation;
    session->interval = inventory->interval_ms * MILLISECOND;
}

/* Whether loads have kept one delay for a while, with none lost and no backlog of ours. That is how
 * a machine looks after a pause. Behind a queue in the network the delay grows, shrinks as the
 * queue drains, or holds only because loads are dropped. */
static bool delay_is_steady(struct agent_session *session, const Pb__Load *load, mono_ns offset,
                            mono_ns now, mono_ns queued_for)
{
    struct steady_run *run = &session->steady;
    mono_ns elapsed = now - run->since, change = offset - run->offset,
            drift = elapsed / DRIFT_DIVISOR;
    bool unbroken = run->loads && load->sequence == session->sequence + 1 &&
                    queued_for <= BRIEF_DELAY && change >= -STEADY_TOLERANCE - drift &&
                    change <= BRIEF_DELAY + drift;
    if (unbroken && (run->loads++ < STEADY_LOADS || elapsed < STEADY_TIME))
        return false;
    *run = (struct steady_run){now, offset, 1};
    return unbroken && change <= STEADY_TOLERANCE + drift;
}

/* Dates a load by the agent's own uptime, so that one that sat in a queue is as old as it really
 * is. The load that came fastest shows when that uptime was zero. If all so far came out of our own
 * backlog, each is taken to have waited as long as it can have. */
static void date_load(struct agent_session *session, const Pb__Load *load, mono_ns now,
                      mono_ns queued_for)
{
    mono_ns uptime = (mono_ns)load->uptime_ms * MILLISECOND, offset = now - uptime;
    bool first = !session->turn || !load->has_uptime_ms;
    bool steady = delay_is_steady(session, load, offset, now, queued_for);
    session->taken_offset += (now - session->heard_at) / DRIFT_DIVISOR;
    if (first || steady || offset < session->taken_offset)
        session->taken_offset = offset;
    if (first || offset - queued_for > session->arrival_offset)
        session->arrival_offset = offset - queued_for;

    mono_ns started_at = session->arrival_offset < session->taken_offset ? session->arrival_offset
                                                                         : session->taken_offset;
    session->heard_at = now;
    session->sampled_at = started_at + uptime - load->age_ms * MILLISECOND;
}

static bool has_gone_quiet(const struct agent_session *session, uint64_t stale_intervals,
                           mono_ns now)
{
    return now - session->heard_at > (mono_ns)stale_intervals * session->interval;
}

static bool gives_way(const struct agent_session *first, const struct agent_session *other,
                      uint64_t stale_intervals, mono_ns now)
{
    if (other->alternations >= CLASH_ALTERNATIONS)
        return has_gone_quiet(first, stale_intervals, now);
    mono_ns interval = first->interval < other->interval ? first->interval : other->interval;
    return !first->turn || now - first->heard_at > interval * 3 / 2;
}

static bool is_within_rate(struct agent_session *session, mono_ns now)
{
    const mono_ns step = SECOND / MAX_LOADS_PER_SECOND;
    if (session->rate_at - now >= LOAD_BURST * step)
        return false;
    session->rate_at = (session->rate_at > now ? session->rate_at : now) + step;
    return true;
}

enum load_verdict agent_sessions_take_load(struct agent_sessions *sessions, const Pb__Load *load,
                                           uint64_t stale_intervals, mono_ns now,
                                           mono_ns queued_for)
{
    size_t index = find(sessions, load->incarnation);
    if (index == sessions->count || load->generation > sessions->items[index]->generation)
        return LOAD_UNMATCHED;
    struct agent_session *session = sessions->items[index], *first = sessions->items[0];
    if (!is_within_rate(session, now))
        return LOAD_TOO_SOON;
    if (load->generation < session->generation ||
        (session->turn && load->sequence <= session->sequence))
        return LOAD_IGNORED;
    if (load->n_gpus != session->n_devices)
        return LOAD_MALFORMED;

    if (session->turn && first->turn > session->turn && session->alternations < CLASH_ALTERNATIONS)
        session->alternations++;
    date_load(session, load, now, queued_for);
    session->skipped = session->turn && load->sequence > session->sequence + 1;
    session->sequence = load->sequence;
    session->turn = ++sessions->turns;
    if (session == first)
        return LOAD_APPLIED;
    if (!gives_way(first, session, stale_intervals, now))
        return LOAD_IGNORED;
    if (!session->inventory)
        return LOAD_UNMATCHED; /* It was current before, and its inventory has been replaced. */

    sessions->items[0] = session;
    sessions->items[index] = first;
    first->alternations = session->alternations = 0;
    return LOAD_APPLIED;
}

const struct agent_session *agent_sessions_rival(const struct agent_sessions *sessions,
                                                 uint64_t stale_intervals, mono_ns now)
{
    for (size_t i = 1; i < sessions->count; i++) {
        const struct agent_session *other = sessions->items[i];
        if (other->alternations >= CLASH_ALTERNATIONS &&
            !has_gone_quiet(other, stale_intervals, now))
            return other;
    }
    return NULL;
}
