#include "net/query_server.h"

#include "base/log.h"
#include "net/budgets.h"
#include "net/fair_queue.h"
#include "net/held_replies.h"
#include "wire/decode.h"
#include "wire/handshake.h"

#include <utlist.h>

#define MAX_PARKED 4096         /* Past this the oldest is dropped, and its client asks again. */
#define MAX_DEFERRED 64         /* Past this a client is told to ask again. */
#define REQUESTS_PER_ROUND 4096 /* That are taken in, and that are renewed or released. */

struct parked_reply {
    struct arena *arena;
    struct commit_wait wait;
    struct reply_frames reply_frames;
    struct parked_reply *prev, *next;
};

struct query_server {
    zsock_t *socket;
    struct core *core;
    struct flood_guard *guard;
    struct callers *callers;
    struct log_limit rejections, drops;
    struct arena *scratch;
    struct fair_queue urgent, ordinary; /* Renewals and releases are urgent. */
    struct parked_reply *parked;
    size_t n_parked;
    struct held_reply *held;
    uint64_t n_closed; /* Connections, when those were last checked for a client that has gone. */
    struct waiting_request *deferred[MAX_DEFERRED]; /* They wait for a job to be looked up. */
    size_t n_deferred;
};

struct query_server *query_server_open(const struct listening *how, struct core *core,
                                       struct flood_guard *guard, struct callers *callers,
                                       struct error *err)
{
    zsock_t *socket = callers_listen(callers, SERVICE_QUERIES, *how, err);
    if (!socket)
        return NULL;
    struct query_server *queries = xcalloc(1, sizeof(*queries));
    *queries = (struct query_server){socket, core, guard, callers, .scratch = arena_new()};
    return queries;
}

static void drop_parked(struct query_server *queries, struct parked_reply *parked)
{
    DL_DELETE(queries->parked, parked);
    queries->n_parked--;
    arena_free(parked->arena);
}

void query_server_close(struct query_server *queries)
{
    if (!queries)
        return;
    while (queries->parked)
        drop_parked(queries, queries->parked);
    while (queries->n_deferred)
        waiting_request_free(queries->deferred[--queries->n_deferred]);
    held_replies_clear(&queries->held);
    fair_queue_clear(&queries->urgent);
    fair_queue_clear(&queries->ordinary);
    monitor_stop(zsock_resolve(queries->socket));
    zsock_destroy(&queries->socket);
    arena_free(queries->scratch);
    free(queries);
}

void *query_server_socket(const struct query_server *queries)
{
    return zsock_resolve(queries->socket);
}

/* How many frames lead back to the client: up to the empty one that REQ adds, else just the
 * first. REQ_CORRELATE and proxies put more frames before the empty one. */
static size_t envelope_length(struct frames *frames)
{
    for (size_t i = 1; i < frames->count && i + 1 < MAX_FRAMES; i++)
        if (frames_get(frames, i).size == 0)
            return i + 1;
    return 1;
}

static void park(struct query_server *queries, struct commit_wait wait,
                 struct reply_frames reply_frames)
{
    if (queries->n_parked == MAX_PARKED)
        drop_parked(queries, queries->parked);
    struct arena *arena = arena_new();
    reply_frames_copy(arena, &reply_frames);
    struct parked_reply *parked = ARENA_NEW(arena, struct parked_reply);
    *parked = (struct parked_reply){arena, wait, .reply_frames = reply_frames};
    DL_APPEND(queries->parked, parked);
    queries->n_parked++;
}

/* NULL if it is malformed, which the core will say in its turn. */
static Pb__Request *peek(struct query_server *queries, struct frames *frames)
{
    struct error err;
    size_t envelope = envelope_length(frames);
    return frames->count == envelope + 1
               ? message_decode(queries->scratch, &pb__request__descriptor,
                                frames_get(frames, envelope), &request_limits, &err)
               : NULL;
}

static bool is_urgent(struct query_server *queries, struct frames *frames)
{
    if (frames->count > MAX_FRAMES ||
        frames_get(frames, frames->count - 1).size > FAIR_QUEUE_SMALL_BYTES)
        return false;
    arena_reset(queries->scratch);
    const Pb__Request *request = peek(queries, frames);
    return request && (request->query_case == PB__REQUEST__QUERY_RENEW ||
                       request->query_case == PB__REQUEST__QUERY_RELEASE);
}

static bool enqueue(struct query_server *queries, struct waiting_request *request)
{
    struct frames *frames = &request->frames;
    if (!flood_guard_admits(queries->guard, SERVICE_QUERIES, frames))
        return false;
    if (fair_queue_add(is_urgent(queries, frames) ? &queries->urgent : &queries->ordinary, request))
        return true;
    log_limited(&queries->rejections, request->received_at,
                "rejected a request from %s: too many are waiting", frames_peer(frames));
    return false;
}

bool query_server_empty_socket(struct query_server *queries)
{
    mono_ns now = clock_now();
    for (int i = 0; i < REQUESTS_PER_ROUND; i++) {
        struct waiting_request *request = xcalloc(1, sizeof(*request));
        request->received_at = now;
        if (!frames_receive(queries->socket, &request->frames)) {
            flood_guard_note_drained(queries->guard, SERVICE_QUERIES);
            free(request);
            return true;
        }
        if (!enqueue(queries, request)) {
            core_counters(queries->core)->requests_received++;
            core_counters(queries->core)->requests_rejected++;
            waiting_request_free(request);
        }
    }
    return false;
}

static void send_reply(struct query_server *queries, const struct reply_frames *reply)
{
    if (socket_send_counted(queries->socket, reply->frames, reply->count,
                            budgets_unread(SERVICE_QUERIES)) ||
        errno != EAGAIN)
        return;
    core_counters(queries->core)->replies_dropped++;
    log_limited(&queries->drops, clock_now(), "dropped a reply: its client has too many unread");
}

/* False if nobody wants the answer any more. Otherwise it takes the time that the request has
 * waited off the timeout in `body`. */
static bool is_still_wanted(struct query_server *queries, struct waiting_request *waiting,
                            struct bytes *body)
{
    uint64_t waited_ms = (uint64_t)((clock_now() - waiting->received_at) / MILLISECOND);
    bool gone = callers_has_gone(queries->callers, &waiting->frames);
    Pb__Request *request = gone || waited_ms ? peek(queries, &waiting->frames) : NULL;
    /* A client may send a release and leave at once. */
    if (!request || request->query_case == PB__REQUEST__QUERY_RELEASE)
        return true;
    if (gone || (request->timeout_ms && request->timeout_ms <= waited_ms))
        return false;
    if (request->timeout_ms) {
        request->timeout_ms -= waited_ms;
        *body = message_pack(queries->scratch, &request->base);
    }
    return true;
}

static struct answer answer_request(struct query_server *queries, struct frames *frames,
                                    size_t envelope, struct bytes body)
{
    struct counters *counters = core_counters(queries->core);
    const struct peer *caller = callers_identify(queries->callers, SERVICE_QUERIES, frames);
    uint64_t rejected = counters->requests_rejected;
    mono_ns now = clock_now();
    struct answer answer = {0};
    if (caller && frames->count == envelope + 1) {
        answer = core_answer(queries->core, queries->scratch, body, caller, now);
    } else {
        counters->requests_received++;
        counters->requests_rejected++;
        answer.reply =
            answer_error(queries->scratch,
                         caller ? &(struct error){ERR_INVALID, "a request is exactly one frame"}
                                : &(struct error){ERR_REFUSED, "this key has been revoked"});
    }
    const Pb__Reply *reply = answer.reply;
    /* The limits on names and host lists are checked only by the query that reads them. */
    if (reply->answer_case == PB__REPLY__ANSWER_ERROR &&
        reply->error->code == PB__ERROR_CODE__ERROR_CODE_INVALID)
        counters->requests_rejected = rejected + 1;
    if (counters->requests_rejected > rejected)
        log_limited(&queries->rejections, now, "rejected a request from %s: %s",
                    frames_peer(frames), reply->error->message);
    return answer;
}

/* Returns false if it has kept the request for later. */
static bool serve(struct query_server *queries, struct waiting_request *request)
{
    struct frames *frames = &request->frames;
    struct arena *arena = queries->scratch;
    arena_reset(arena);
    size_t envelope = envelope_length(frames);
    struct bytes body = frames->count > envelope ? frames_get(frames, envelope) : bytes_of("");
    if (!is_still_wanted(queries, request, &body)) {
        core_counters(queries->core)->requests_received++;
        return true;
    }
    struct answer answer = answer_request(queries, frames, envelope, body);
    if (answer.provisional && queries->n_deferred < MAX_DEFERRED) {
        queries->deferred[queries->n_deferred++] = request;
        return false;
    }

    struct reply_frames reply_frames = {.count = envelope + 1};
    for (size_t i = 0; i < envelope; i++)
        reply_frames.frames[i] = frames_get(frames, i);
    reply_frames.frames[envelope] = message_pack(arena, &answer.reply->base);
    if (answer.held_for)
        held_replies_add(&queries->held, answer.held_for, reply_frames,
                         callers_connection_of(queries->callers, frames));
    else if (answer.wait.batch)
        park(queries, answer.wait, reply_frames);
    else
        send_reply(queries, &reply_frames);
    return true;
}

static void serve_up_to(struct query_server *queries, struct fair_queue *queue, int count)
{
    for (struct waiting_request *request; count-- && (request = fair_queue_take(queue));) {
        mono_ns started_at = clock_now();
        if (serve(queries, request))
            waiting_request_free(request);
        fair_queue_charge(queue, clock_now() - started_at);
    }
}

void query_server_tick(struct query_server *queries)
{
    for (size_t i = 0; i < queries->n_deferred; i++)
        if (!fair_queue_add(&queries->ordinary, queries->deferred[i]))
            waiting_request_free(queries->deferred[i]);
    queries->n_deferred = 0;
    fair_queue_tidy(&queries->urgent);
    fair_queue_tidy(&queries->ordinary);
    uint64_t n_closed = callers_count_closed(queries->callers);
    if (n_closed != queries->n_closed)
        held_replies_drop_gone(&queries->held, queries->callers, queries->core, clock_now());
    queries->n_closed = n_closed;
}

void query_server_send_packed(struct query_server *queries, uint64_t held_for, struct bytes reply)
{
    AUTO(arena) arena = arena_new();
    struct reply_frames frames;
    while (held_replies_take(&queries->held, held_for, arena, &frames)) {
        frames.frames[frames.count - 1] = reply;
        send_reply(queries, &frames);
    }
}

void query_server_send_held(struct query_server *queries, mono_ns now)
{
    struct arena *arena = queries->scratch;
    Pb__Reply *reply;
    for (uint64_t waiter; (waiter = core_take_held_reply(queries->core, arena, &reply, now));) {
        query_server_send_packed(queries, waiter, message_pack(arena, &reply->base));
        arena_reset(arena);
    }
}

void query_server_serve(struct query_server *queries)
{
    query_server_empty_socket(queries);
    serve_up_to(queries, &queries->urgent, REQUESTS_PER_ROUND);
    mono_ns started_at = clock_now();
    serve_up_to(queries, &queries->ordinary, 1);
    /* The renewals that came during a long query go before the tick, which ends leases. */
    if (clock_now() - started_at > MILLISECOND) {
        query_server_empty_socket(queries);
        serve_up_to(queries, &queries->urgent, REQUESTS_PER_ROUND);
    }
}

bool query_server_has_waiting(const struct query_server *queries)
{
    return queries->urgent.turns || queries->ordinary.turns;
}

bool query_server_has_parked(const struct query_server *queries)
{
    return queries->parked != NULL;
}

void query_server_refuse_parked(struct query_server *queries, mono_ns now)
{
    AUTO(arena) arena = arena_new();
    struct bytes refusal =
        message_pack(arena, &core_refuse_as_follower(queries->core, arena, now)->base);
    while (queries->parked) {
        struct reply_frames *reply = &queries->parked->reply_frames;
        reply->frames[reply->count - 1] = refusal;
        send_reply(queries, reply);
        drop_parked(queries, queries->parked);
    }
}

void query_server_release(struct query_server *queries, uint64_t batch)
{
    const char *failure = core_store_failure(queries->core);
    for (struct parked_reply *parked = queries->parked, *next; parked; parked = next) {
        next = parked->next;
        if (parked->wait.batch > batch)
            continue;
        struct reply_frames *reply_frames = &parked->reply_frames;
        if (failure && parked->wait.if_failed) {
            struct error err;
            error_set(&err, ERR_REFUSED, "%s: %s", parked->wait.if_failed, failure);
            reply_frames->frames[reply_frames->count - 1] =
                message_pack(parked->arena, &answer_error(parked->arena, &err)->base);
        }
        if (!parked->wait.deadline || clock_now() <= parked->wait.deadline)
            send_reply(queries, reply_frames);
        drop_parked(queries, parked);
    }
}
