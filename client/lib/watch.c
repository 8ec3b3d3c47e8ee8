/* A watch runs a stream_sync on real sockets and a clock, behind one descriptor to wait on. */
#include "base/text.h"
#include "lib/client.h"
#include "lib/oom_guard.h"
#include "lib/stream_sync.h"
#include "wire/decode.h"
#include "wire/fields.h"
#include "wire/report.h"
#include "wire/stream.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <zmq.h>

#define SILENCE (12 * HEARTBEAT_INTERVAL)
#define RESEND_AFTER SECOND
#define MAX_NODE_TOPICS 256 /* Beyond this it subscribes to all nodes, and filters. */
#define STEPS_PER_CALL 1000 /* Limits the time of a call that must not block. */

struct gpuroll_watch {
    const struct route *route;
    struct arena *arena, *scratch;
    struct strings topics;
    struct strings live_topics; /* Taken only while the mirror is live. */
    bool takes_live_topics;
    /* With labels, those topics are the samples of the mirror's nodes, as of so many moves. */
    bool follows_mirror;
    struct arena *live_arena;
    uint64_t moves;
    struct stream_sync stream_sync;
    int epoll, timer;

    struct connection connection;
    struct connection probe; /* To the first aggregator, while another is followed. */
    mono_ns probe_at;
    size_t current, failures;
    mono_ns connect_at, give_up_at, send_at, timer_at;
    mono_ns caught_up_at; /* When nothing was last waiting to be read. */
    bool reported_lost, deadline_extended;
    bool interrupted; /* The last call ran out of memory, so the mirror may have missed a change. */
};

static void add_topics(struct gpuroll_watch *watch, struct strings *topics, const char *prefix)
{
    const struct hostlist *wanted = watch->stream_sync.wanted;
    if (!wanted || hostlist_count(wanted) > MAX_NODE_TOPICS) {
        strings_add(watch->arena, topics, prefix);
        return;
    }
    struct strings names = hostlist_expand(watch->arena, wanted);
    for (size_t i = 0; i < names.count; i++)
        strings_add(watch->arena, topics, topic_name(watch->arena, prefix, names.items[i]));
}

static bool read_watch_options(struct gpuroll_watch *watch, const char *const *options,
                               struct error *err)
{
    enum {
        NODES,
        LABELS,
        LOAD,
        LEAN,
        OPTIONS
    };
    const char *names[] = {
        [NODES] = "nodes", [LABELS] = "labels", [LOAD] = "load", [LEAN] = "lean"};
    const char *values[OPTIONS] = {0};
    bool load;
    if (!client_read_options(watch->arena, options, (struct strings){names, OPTIONS}, values, err))
        return false;
    if (!parse_boolean(text_or(values[LOAD], "false"), &load, err))
        return FAIL_WITHIN(err, "load");
    if (!parse_boolean(text_or(values[LEAN], "false"), &watch->stream_sync.lean, err))
        return FAIL_WITHIN(err, "lean");
    watch->stream_sync.nodes = arena_strdup(watch->arena, values[NODES]);
    if (values[NODES] &&
        !(watch->stream_sync.wanted = hostlist_parse(watch->arena, watch->stream_sync.nodes, err)))
        return FAIL_WITHIN(err, "nodes");
    watch->stream_sync.labels = arena_strdup(watch->arena, values[LABELS]);
    if (values[LABELS] &&
        !(watch->stream_sync.selector = label_selector_parse(watch->arena, values[LABELS], err)))
        return FAIL_WITHIN(err, "labels");
    watch->follows_mirror = load && values[LABELS];

    add_topics(watch, &watch->topics, TOPIC_CHANGE);
    /* The samples that pile up during a large snapshot would double a lean mirror's memory. */
    if (load && !watch->follows_mirror)
        add_topics(watch, watch->stream_sync.lean ? &watch->live_topics : &watch->topics,
                   TOPIC_SAMPLE);
    strings_add(watch->arena, &watch->topics, TOPIC_HEARTBEAT);
    return watch->route->streams.count ||
           FAIL(err, ERR_INVALID, "an endpoint names only the queries; set `streams` too");
}

static bool listen_to(const struct gpuroll_watch *watch, int fd, struct error *err)
{
    return epoll_ctl(watch->epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) ==
               0 ||
           FAIL(err, ERR_REFUSED, "cannot make a descriptor to wait on: %s", strerror(errno));
}

static void wake_at(struct gpuroll_watch *watch, mono_ns at)
{
    at = at > 0 ? at : 1; /* Zero would stop the timer. */
    if (at == watch->timer_at)
        return;
    watch->timer_at = at;
    timerfd_settime(watch->timer, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = {at / SECOND, at % SECOND}}, NULL);
}

static struct gpuroll_watch *open_watch(const struct gpuroll *client, const char *const *options,
                                        struct error *err)
{
    struct gpuroll_watch *watch = xcalloc(1, sizeof(*watch));
    *watch =
        (struct gpuroll_watch){&client->route, arena_new(), arena_new(), .epoll = -1, .timer = -1};
    if (read_watch_options(watch, options, err)) {
        watch->epoll = epoll_create1(EPOLL_CLOEXEC);
        watch->timer = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC | TFD_NONBLOCK);
        wake_at(watch, 0);
        if (listen_to(watch, watch->timer, err))
            return watch;
    }
    gpuroll_watch_close(watch);
    return NULL;
}

struct gpuroll_watch *gpuroll_watch_open(const struct gpuroll *client, const char *const *options,
                                         struct gpuroll_error *error)
{
    OOM_GUARD(error);
    struct error err;
    return oom_guard_leave(open_watch(client, options, &err), &err, error);
}

static int descriptor_of(void *socket)
{
    int fd = -1;
    zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof(fd)});
    return fd;
}

static void disconnect(struct gpuroll_watch *watch)
{
    if (watch->connection.context) {
        epoll_ctl(watch->epoll, EPOLL_CTL_DEL, descriptor_of(watch->connection.queries), NULL);
        epoll_ctl(watch->epoll, EPOLL_CTL_DEL, descriptor_of(watch->connection.stream), NULL);
        epoll_ctl(watch->epoll, EPOLL_CTL_DEL, descriptor_of(watch->connection.monitor), NULL);
    }
    connection_close(&watch->probe, true);
    connection_close(&watch->connection, !watch->stream_sync.live);
}

void gpuroll_watch_close(struct gpuroll_watch *watch)
{
    if (!watch)
        return;
    disconnect(watch);
    close(watch->epoll);
    close(watch->timer);
    stream_sync_clear(&watch->stream_sync);
    arena_free(watch->live_arena);
    arena_free(watch->arena);
    arena_free(watch->scratch);
    free(watch);
}

static void set_topics(void *socket, int option, struct strings topics)
{
    for (size_t i = 0; i < topics.count; i++)
        zmq_setsockopt(socket, option, topics.items[i], strlen(topics.items[i]));
}

/* Subscriptions are counted, so taking the new topics first loses no sample of a node that stays.
 */
static void follow_mirror(struct gpuroll_watch *watch)
{
    const struct mirror *mirror = watch->stream_sync.shown;
    size_t count = mirror_count(mirror);
    AUTO(arena) arena = arena_new();
    struct strings topics = {0};
    if (count > MAX_NODE_TOPICS)
        strings_add(arena, &topics, TOPIC_SAMPLE);
    for (size_t i = 0; count <= MAX_NODE_TOPICS && i < count; i++)
        strings_add(arena, &topics, topic_name(arena, TOPIC_SAMPLE, mirror_node(mirror, i)->node));
    if (watch->connection.context && watch->takes_live_topics) {
        set_topics(watch->connection.stream, ZMQ_SUBSCRIBE, topics);
        set_topics(watch->connection.stream, ZMQ_UNSUBSCRIBE, watch->live_topics);
    }
    arena_free(watch->live_arena);
    watch->live_arena = TAKE(arena);
    watch->live_topics = topics;
    watch->moves = watch->stream_sync.moves;
}

static void update_live_topics(struct gpuroll_watch *watch)
{
    if (watch->follows_mirror && watch->stream_sync.live &&
        watch->moves != watch->stream_sync.moves)
        follow_mirror(watch);
    if (!watch->connection.context || watch->takes_live_topics == watch->stream_sync.live)
        return;
    watch->takes_live_topics = watch->stream_sync.live;
    set_topics(watch->connection.stream, watch->takes_live_topics ? ZMQ_SUBSCRIBE : ZMQ_UNSUBSCRIBE,
               watch->live_topics);
}

static bool connect_to_current(struct gpuroll_watch *watch, mono_ns now, struct error *err)
{
    struct connection *connection = &watch->connection;
    if (!connection_open(connection, watch->route, watch->current, true, err) ||
        !listen_to(watch, descriptor_of(connection->queries), err) ||
        !listen_to(watch, descriptor_of(connection->stream), err) ||
        !listen_to(watch, descriptor_of(connection->monitor), err))
        return false;
    set_topics(connection->stream, ZMQ_SUBSCRIBE, watch->topics);
    watch->takes_live_topics = false;

    mono_ns patience = watch->route->timeout / (mono_ns)watch->route->queries.count;
    if (watch->stream_sync.shown && patience > SILENCE)
        patience = SILENCE;
    watch->give_up_at = now + patience + 2 * HEARTBEAT_INTERVAL;
    return true;
}

static void turn_to_next(struct gpuroll_watch *watch, mono_ns connect_at)
{
    stream_sync_rejoin(&watch->stream_sync, "contact was lost");
    disconnect(watch);
    watch->current = (watch->current + 1) % watch->route->queries.count;
    watch->connect_at = connect_at;
    watch->failures++;
    watch->deadline_extended = false;
}

/* Moves on to the next aggregator. A caller that has a mirror is told at once that it is out of
 * date. One that has none is told only after every aggregator has been tried. */
static Pb__Update *give_up(struct gpuroll_watch *watch, mono_ns now)
{
    struct strings streams = watch->route->streams;
    const char *silent = watch->stream_sync.shown ? streams.items[watch->current]
                                                  : strings_join(watch->scratch, streams, " or ");
    turn_to_next(watch, now);
    if (watch->reported_lost || (!watch->stream_sync.shown && watch->failures < streams.count))
        return NULL;
    watch->reported_lost = true;
    Pb__Update *update =
        stream_sync_update(&watch->stream_sync, watch->scratch, PB__UPDATE_KIND__UPDATE_KIND_LOST);
    update->cause = arena_printf(watch->scratch, NO_ANSWER " at %s", silent);
    return update;
}

/* Listens for the first aggregator's heartbeat. An authority is not left for one that is none. */
static bool first_is_back(struct gpuroll_watch *watch, mono_ns now)
{
    struct connection *probe = &watch->probe;
    if (!watch->current || !watch->stream_sync.live || now < watch->probe_at)
        return false;
    watch->probe_at = now + RESEND_AFTER;
    struct error err;
    if (probe->context && connection_is_refused(probe, watch->scratch))
        connection_close(probe, true);
    if (!probe->context) {
        if (connection_open(probe, watch->route, 0, true, &err))
            zmq_setsockopt(probe->stream, ZMQ_SUBSCRIBE, TOPIC_HEARTBEAT, strlen(TOPIC_HEARTBEAT));
        return false;
    }

    struct bytes topic, body;
    if (!connection_receive_published(probe, watch->scratch, &topic, &body))
        return false;
    while (connection_receive_published(probe, watch->scratch, &topic, &body))
        continue;
    const Pb__Heartbeat *heartbeat =
        message_decode(watch->scratch, &pb__heartbeat__descriptor, body, &reply_limits, &err);
    return heartbeat && (heartbeat->authority || !watch->stream_sync.authority);
}

enum step {
    STEP_IDLE,
    STEP_TAKEN,
    STEP_FAILED,
};

static enum step fetch(struct gpuroll_watch *watch, mono_ns now, Pb__Update **update,
                       struct error *err)
{
    struct stream_sync *stream_sync = &watch->stream_sync;
    struct bytes topic, body;
    if (watch->connection.serial != stream_sync->requests) {
        /* All that came before the first request is older than its answer. */
        if (!stream_sync->page_token &&
            connection_receive_published(&watch->connection, watch->scratch, &topic, &body))
            return STEP_TAKEN;
        watch->connection.serial = stream_sync->requests;
        watch->send_at = now;
        watch->give_up_at =
            now + (watch->route->timeout > SILENCE ? watch->route->timeout : SILENCE);
    }
    if (now >= watch->send_at)
        watch->send_at = now + (connection_send(&watch->connection,
                                                stream_sync_request(stream_sync, watch->scratch))
                                    ? RESEND_AFTER
                                    : RESEND_AFTER / 50);
    if (!connection_receive(&watch->connection, watch->scratch, &body))
        return STEP_IDLE;

    const Pb__Reply *reply = reply_decode(watch->scratch, body, PB__REQUEST__QUERY_SNAPSHOT, err);
    if (!reply)
        return STEP_FAILED;
    watch->give_up_at = now + SILENCE;
    *update = stream_sync_take_page(stream_sync, watch->scratch, reply->snapshot);
    return STEP_TAKEN;
}

static enum step take_step(struct gpuroll_watch *watch, mono_ns now, Pb__Update **update,
                           struct error *err)
{
    arena_reset(watch->scratch);
    if (first_is_back(watch, now)) {
        disconnect(watch);
        stream_sync_rejoin(&watch->stream_sync, "the first aggregator is back");
        watch->current = 0;
    }
    if (!watch->connection.context)
        return now < watch->connect_at               ? STEP_IDLE
               : connect_to_current(watch, now, err) ? STEP_TAKEN
                                                     : STEP_FAILED;

    struct bytes topic, body;
    if (watch->stream_sync.stage == STREAM_SYNC_FETCHING) {
        enum step step = fetch(watch, now, update, err);
        if (step != STEP_IDLE)
            return step;
    } else if (connection_receive_published(&watch->connection, watch->scratch, &topic, &body)) {
        watch->give_up_at = now + SILENCE;
        watch->deadline_extended = false;
        *update = stream_sync_take_published(&watch->stream_sync, watch->scratch, topic, body);
        /* Samples are not reported to a caller that has fallen behind, so that it reaches the
         * changes. */
        if (*update && (*update)->kind == PB__UPDATE_KIND__UPDATE_KIND_LOAD &&
            now - watch->caught_up_at > SILENCE)
            *update = NULL;
        return STEP_TAKEN;
    }

    if (connection_is_refused(&watch->connection, watch->scratch) &&
        connection_explain(&watch->connection, watch->route, watch->current, watch->scratch, err))
        return STEP_FAILED;

    /* A process that was stopped gets time to read its backlog before it calls the aggregator
     * silent. */
    watch->caught_up_at = now;
    if (now > watch->give_up_at + SECOND && !watch->deadline_extended) {
        watch->give_up_at = now + 2 * HEARTBEAT_INTERVAL;
        watch->deadline_extended = true;
    }
    if (now < watch->give_up_at)
        return STEP_IDLE;
    *update = give_up(watch, now);
    return STEP_TAKEN;
}

/* ZeroMQ's descriptors are edge-triggered, so the timer must signal a message that is already
 * waiting. */
static void prepare_to_wait(struct gpuroll_watch *watch)
{
    struct connection *connection = &watch->connection;
    if (!connection->context) {
        wake_at(watch, watch->connect_at);
        return;
    }
    bool fetching = watch->stream_sync.stage == STREAM_SYNC_FETCHING;
    int replies = 0, published = 0;
    zmq_getsockopt(connection->queries, ZMQ_EVENTS, &replies, &(size_t){sizeof(int)});
    zmq_getsockopt(connection->stream, ZMQ_EVENTS, &published, &(size_t){sizeof(int)});
    bool ready = fetching
                     ? replies & ZMQ_POLLIN || connection->serial != watch->stream_sync.requests
                     : published & ZMQ_POLLIN;
    wake_at(watch, ready                                            ? 0
                   : fetching && watch->send_at < watch->give_up_at ? watch->send_at
                                                                    : watch->give_up_at);
}

static const Pb__Update *next_update(struct gpuroll_watch *watch, int timeout_ms, struct error *err)
{
    mono_ns now = clock_now(),
            deadline = timeout_ms < 0 ? INT64_MAX : now + timeout_ms * MILLISECOND;
    for (int steps = 0;; now = clock_now()) {
        Pb__Update *update = NULL;
        enum step step = take_step(watch, now, &update, err);
        if (step == STEP_FAILED)
            turn_to_next(watch, now + RESEND_AFTER);
        update_live_topics(watch);
        if (watch->stream_sync.live)
            watch->reported_lost = false;
        if (update && update->kind == PB__UPDATE_KIND__UPDATE_KIND_SNAPSHOT && watch->current)
            PB_SET(update, fallback, true);
        if (update || step == STEP_FAILED)
            return update;
        if (step == STEP_TAKEN && (now < deadline || ++steps < STEPS_PER_CALL))
            continue;

        prepare_to_wait(watch);
        if (now >= deadline || epoll_wait(watch->epoll, &(struct epoll_event){0}, 1,
                                          clock_timeout_ms(now, deadline)) < 0) {
            error_set(err, ERR_TIMEOUT, "there is no update yet");
            return NULL;
        }
    }
}

static const Pb__Update *recover_and_update(struct gpuroll_watch *watch, int timeout_ms,
                                            struct error *err)
{
    if (watch->interrupted) {
        stream_sync_rejoin(&watch->stream_sync, "memory ran out");
        disconnect(watch);
    }
    watch->interrupted = true;
    const Pb__Update *update = next_update(watch, timeout_ms, err);
    watch->interrupted = false;
    if (update || err->code != ERR_TIMEOUT)
        wake_at(watch, 0); /* There may be more to do. */
    return update;
}

const struct gpuroll_message *gpuroll_watch_next(struct gpuroll_watch *watch, int timeout_ms,
                                                 struct gpuroll_error *error)
{
    OOM_GUARD(error);
    struct error err = {0};
    return oom_guard_leave(recover_and_update(watch, timeout_ms, &err), &err, error);
}

int gpuroll_watch_fd(const struct gpuroll_watch *watch)
{
    return watch->epoll;
}

bool gpuroll_watch_is_live(const struct gpuroll_watch *watch)
{
    return watch->stream_sync.live && !watch->interrupted;
}

size_t gpuroll_watch_fetched(const struct gpuroll_watch *watch)
{
    return watch->stream_sync.next ? mirror_count(watch->stream_sync.next) : 0;
}

size_t gpuroll_watch_count(const struct gpuroll_watch *watch)
{
    return watch->stream_sync.shown ? mirror_count(watch->stream_sync.shown) : 0;
}

const struct gpuroll_message *gpuroll_watch_node(const struct gpuroll_watch *watch, size_t index)
{
    return index < gpuroll_watch_count(watch)
               ? (const void *)mirror_node(watch->stream_sync.shown, index)
               : NULL;
}

const struct gpuroll_message *gpuroll_watch_find(const struct gpuroll_watch *watch,
                                                 const char *name)
{
    return watch->stream_sync.shown && name
               ? (const void *)mirror_find(watch->stream_sync.shown, name)
               : NULL;
}

const struct gpuroll_message *gpuroll_watch_problems(const struct gpuroll_watch *watch)
{
    return (const void *)watch->stream_sync.findings;
}
