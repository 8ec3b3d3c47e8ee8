#include "net/report_server.h"

#include "base/log.h"
#include "base/text.h"
#include "net/brake.h"
#include "net/inbox.h"
#include "wire/handshake.h"

#include <malloc.h>

/* Reports are applied straight from libzmq's queue, until that has not been empty for this long and
 * for this many. From then on loads go through the inbox, until that is empty too. */
#define LONG_BACKLOG (250 * MILLISECOND)
#define MANY_REPORTS 256

/* Emptying the socket is what bounds memory, so it gets more time than applying the loads. If it
 * still takes too long, libzmq is made to stop reading until it is done. */
#define RECEIVING_SHARE 2
#define BRAKE_AFTER (50 * MILLISECOND)

/* With this many reports in a tick, libzmq reads them together, just before the next. */
#define WORTH_RESTING 8
#define READING (2 * MILLISECOND)

/* The inbox is empty now and then under a load that is barely too much. */
#define BEHIND_AFTER (500 * MILLISECOND)
#define CAUGHT_UP_AFTER SECOND

/* After the process has stood still, the queue looks empty until libzmq has read the sockets. */
#define STALL (500 * MILLISECOND)
#define CATCH_UP (200 * MILLISECOND)
#define LONG_STALL (2 * SECOND) /* After this, it is behind until then. */

/* A subscription meant for one agent reaches them all, so these are kept rare. */
#define RESEND_PAUSE (500 * MILLISECOND)
#define REFUSAL_PAUSE (10 * SECOND)

struct report_server {
    zsock_t *socket;
    struct core *core;
    struct flood_guard *guard;
    struct callers *callers;
    mono_ns next_resend_at, next_refusal_at, next_alive_at, drained_at;
    mono_ns looked_at, stall_ended_at;
    mono_ns caught_up_at; /* Every report that arrived before this has been taken. */
    size_t undrained;     /* How many have been received since `drained_at`. */
    uint64_t received_by_last_tick;

    mono_ns braked_at;
    struct inbox *inbox;
    mono_ns inbox_used_since; /* 0 while reports are applied as they are received. */
    mono_ns behind_at;        /* When it was last seen to be behind, or 0 once it has caught up. */
    mono_ns longest_wait;     /* In the inbox, of late. */
    uint64_t dropped_before;  /* The count when it fell behind. */

    struct log_limit rejections;
    char *role_topic; /* The one that it is subscribed to. */
};

static void announce_role(struct report_server *reports)
{
    AUTO(arena) arena = arena_new();
    const char *topic = core_role_topic(reports->core, arena);
    if (text_equal(topic, reports->role_topic))
        return;
    if (reports->role_topic)
        zsock_set_unsubscribe(reports->socket, reports->role_topic);
    zsock_set_subscribe(reports->socket, topic);
    free(reports->role_topic);
    reports->role_topic = xstrdup(topic);
}

struct report_server *report_server_open(const struct listening *how, struct core *core,
                                         struct flood_guard *guard, struct callers *callers,
                                         struct error *err)
{
    zsock_t *socket = callers_listen(callers, SERVICE_REPORTS, *how, err);
    if (!socket)
        return NULL;
    struct report_server *reports = xcalloc(1, sizeof(*reports));
    *reports = (struct report_server){socket, core, guard, callers, .caught_up_at = clock_now()};
    reports->looked_at = reports->drained_at = reports->caught_up_at;
    reports->inbox = inbox_new();
    announce_role(reports);
    return reports;
}

void report_server_close(struct report_server *reports)
{
    if (!reports)
        return;
    free(reports->role_topic);
    brake_release();
    inbox_free(reports->inbox);
    monitor_stop(zsock_resolve(reports->socket));
    zsock_destroy(&reports->socket);
    free(reports);
}

static bool is_load(struct frames *frames)
{
    struct bytes topic = frames_get(frames, 0);
    return frames->count == 2 && bytes_take_prefix(&topic, TOPIC_LOAD);
}

static void count_rejection(const struct report_server *reports)
{
    core_counters(reports->core)->reports_received++;
    core_counters(reports->core)->reports_rejected++;
}

static void apply(struct report_server *reports, struct frames *frames, mono_ns arrived_after,
                  mono_ns now)
{
    const struct peer *sender = callers_identify(reports->callers, SERVICE_REPORTS, frames);
    struct bytes parts[2] = {frames_get(frames, 0), frames_get(frames, frames->count > 1)};
    struct error err;
    if (sender) {
        struct incoming_report incoming = {parts, frames->count, sender,
                                           is_load(frames) ? NULL : frames_peer(frames),
                                           now - arrived_after};
        if (!core_ingest(reports->core, &incoming, now, &err))
            log_limited(&reports->rejections, now, "rejected a report from %s: %s",
                        frames_peer(frames), err.message);
        return;
    }

    /* The agent connects again, and so learns that it is refused. A load from the inbox may be
     * older than the connection that has its descriptor. */
    count_rejection(reports);
    log_limited(&reports->rejections, now, "rejected a report from %s: its key has been revoked",
                frames_peer(frames));
    if ((!reports->inbox_used_since || !is_load(frames)) &&
        flood_guard_knows_connection(reports->guard, SERVICE_REPORTS, frames))
        flood_guard_cut(reports->guard, SERVICE_REPORTS, frames);
}

static void note_drained(struct report_server *reports, mono_ns now)
{
    flood_guard_note_drained(reports->guard, SERVICE_REPORTS);
    if (reports->braked_at > reports->drained_at)
        reports->stall_ended_at = now;
    reports->drained_at = now;
    reports->undrained = 0;
    brake_release();
    if (now - reports->stall_ended_at > CATCH_UP)
        reports->caught_up_at = now;
}

static void use_inbox(struct report_server *reports, mono_ns now)
{
    reports->inbox_used_since = reports->inbox_used_since ? reports->inbox_used_since : now;
}

/* An inventory never waits in the inbox, so none is lost. It is cheap until a load names it. */
static void take_one(struct report_server *reports, struct frames *frames, mono_ns now)
{
    if (++reports->undrained > MANY_REPORTS && now - reports->drained_at > LONG_BACKLOG)
        use_inbox(reports, now);
    if (!flood_guard_admits(reports->guard, SERVICE_REPORTS, frames)) {
        count_rejection(reports);
    } else if (!reports->inbox_used_since || !is_load(frames)) {
        apply(reports, frames, reports->caught_up_at, now);
    } else if (!inbox_add(reports->inbox, frames, reports->caught_up_at, now)) {
        core_counters(reports->core)->reports_received++;
        core_counters(reports->core)->reports_dropped++;
    }
}

/* True if the socket may have more. */
static bool receive(struct report_server *reports, mono_ns until)
{
    for (bool first = true;; first = false) {
        mono_ns now = clock_now();
        struct frames frames;
        if (now - reports->looked_at > STALL)
            reports->stall_ended_at = now;
        reports->looked_at = now;
        if (!first && now >= until)
            break;
        if (!frames_receive(reports->socket, &frames)) {
            note_drained(reports, now);
            return false;
        }
        take_one(reports, &frames, now);
        frames_close(&frames);
    }
    if (reports->inbox_used_since && reports->looked_at - reports->drained_at > BRAKE_AFTER) {
        reports->braked_at = reports->looked_at;
        brake_apply();
    }
    return true;
}

/* True if the inbox may have more. */
static bool apply_waiting(struct report_server *reports, mono_ns duration)
{
    struct frames frames;
    mono_ns now = clock_now(), until = now + duration;
    for (mono_ns arrived_after; inbox_take(reports->inbox, &frames, &arrived_after);) {
        apply(reports, &frames, arrived_after, now);
        frames_close(&frames);
        if ((now = clock_now()) >= until)
            return true;
    }
    return false;
}

bool report_server_take(struct report_server *reports, mono_ns duration)
{
    bool more = receive(reports,
                        clock_now() + (reports->inbox_used_since ? RECEIVING_SHARE : 1) * duration);
    if (reports->inbox_used_since && !(more = apply_waiting(reports, duration) || more))
        reports->inbox_used_since = 0;
    return more;
}

bool report_server_empty_socket(struct report_server *reports, mono_ns until)
{
    use_inbox(reports, clock_now());
    return !receive(reports, until);
}

/* Tells the core and the log whether the aggregator is behind. */
static void judge_backlog(struct report_server *reports, mono_ns now)
{
    uint64_t dropped = core_counters(reports->core)->reports_dropped;
    mono_ns wait = now - earliest(inbox_waiting_since(reports->inbox), reports->drained_at);
    /* What waits in the kernel cannot be timed. */
    if (reports->braked_at && now - reports->braked_at < CATCH_UP)
        wait += SECOND;
    bool lasts = reports->inbox_used_since &&
                 (reports->behind_at || now - reports->inbox_used_since > BEHIND_AFTER);
    if (lasts && !reports->behind_at)
        log_warning("reports come faster than they can be taken in; keeping each node's newest");
    if (lasts)
        reports->behind_at = now;
    if (reports->behind_at && now - reports->behind_at > CAUGHT_UP_AFTER) {
        log_info("caught up with the reports, having dropped %" PRIu64,
                 dropped - reports->dropped_before);
        reports->behind_at = 0;
        malloc_trim(0); /* Give back the memory that the backlog took. */
    }

    /* A node that was passed over stays late after the wait has shortened, so this falls slowly. */
    mono_ns faded = reports->longest_wait - reports->longest_wait / 64;
    reports->longest_wait = wait > faded ? wait : faded;
    if (!reports->inbox_used_since && !reports->behind_at) {
        reports->longest_wait = 0;
        reports->dropped_before = dropped;
    }
    if (now - reports->caught_up_at > LONG_STALL && !reports->behind_at)
        reports->longest_wait = now - reports->caught_up_at;
}

mono_ns report_server_backlog(const struct report_server *reports)
{
    return reports->longest_wait;
}

static void notify_agents(struct report_server *reports, const char *topic)
{
    zsock_set_subscribe(reports->socket, topic);
    zsock_set_unsubscribe(reports->socket, topic);
}

static void show_alive(struct report_server *reports, mono_ns now)
{
    AUTO(arena) arena = arena_new();
    mono_ns interval;
    const char *topic = core_alive_topic(reports->core, arena, &interval);
    reports->next_alive_at = now + interval;
    if (topic)
        notify_agents(reports, topic);
}

static void plan_rest(struct report_server *reports, mono_ns next_tick_at)
{
    uint64_t received = core_counters(reports->core)->reports_received;
    if (received - reports->received_by_last_tick >= WORTH_RESTING && !reports->inbox_used_since)
        brake_rest_until(next_tick_at - READING);
    reports->received_by_last_tick = received;
}

void report_server_tick(struct report_server *reports, mono_ns now, mono_ns next_tick_at)
{
    plan_rest(reports, next_tick_at);
    judge_backlog(reports, now);
    announce_role(reports);
    if (now >= reports->next_alive_at)
        show_alive(reports, now);
    if (now < reports->next_resend_at)
        return;
    AUTO(arena) arena = arena_new();
    const char *node = core_take_unmatched(reports->core, arena);
    uint64_t refused =
        !node && now >= reports->next_refusal_at ? core_take_refused_agent(reports->core) : 0;
    if (node || refused)
        reports->next_resend_at = now + RESEND_PAUSE;
    if (node)
        notify_agents(reports, topic_name(arena, TOPIC_RESEND, node));
    if (refused) {
        notify_agents(reports, topic_refusal(arena, refused));
        reports->next_refusal_at = now + REFUSAL_PAUSE;
    }
}
