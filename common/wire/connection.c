#include "wire/connection.h"

#include "wire/address.h"
#include "wire/decode.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <zmq.h>

enum {
    RECONNECT_MS = 20, /* An aggregator that is just starting should not cost the whole timeout. */
    RECONNECT_MAX_MS = 250,
    QUEUED_MESSAGES = 50000, /* The stream piles up here while a snapshot is fetched. */
    MAX_FRAMES = 3,
    /* This many hang-ups count as a refusal. Fewer could come from an aggregator that was
     * killed. */
    HANG_UPS = 5,
};

static void set_option(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof(value));
}

static bool connect_socket(struct connection *connection, const struct route *route, int type,
                           const char *endpoint, void **out, struct error *err)
{
    void *socket = *out = connection->context ? zmq_socket(connection->context, type) : NULL;
    if (!socket)
        return FAIL(err, ERR_REFUSED, "cannot make a socket: %s", zmq_strerror(errno));

    int64_t max_bytes = (int64_t)reply_limits.max_bytes;
    zmq_setsockopt(socket, ZMQ_MAXMSGSIZE, &max_bytes, sizeof(max_bytes));
    set_option(socket, ZMQ_LINGER, 0);
    /* Do not queue a request while disconnected, or it could be sent after its deadline. */
    set_option(socket, ZMQ_IMMEDIATE, type == ZMQ_DEALER);
    /* For the same reason, TCP must not go on sending it for minutes, as it does after a close. */
    if (type == ZMQ_DEALER)
        set_option(socket, ZMQ_TCP_MAXRT, clock_timeout_ms(0, route->timeout));
    set_option(socket, ZMQ_RCVHWM, QUEUED_MESSAGES);
    set_option(socket, ZMQ_RECONNECT_IVL, RECONNECT_MS);
    set_option(socket, ZMQ_RECONNECT_IVL_MAX, RECONNECT_MAX_MS);
    set_option(socket, ZMQ_IPV6, endpoint_is_ipv6(endpoint));
    connection->by_name |= endpoint_has_name(endpoint);
    if (!handshake_use(socket, &route->credentials, err))
        return false;
    void **monitor = type == ZMQ_DEALER ? &connection->monitor : &connection->stream_monitor;
    *monitor = zmq_socket(connection->context, ZMQ_PAIR);
    return (handshake_watch(socket, *monitor, type == ZMQ_DEALER) &&
            zmq_connect(socket, endpoint) == 0) ||
           FAIL(err, ERR_REFUSED, "cannot connect to %s: %s", endpoint, zmq_strerror(errno));
}

/* libzmq sets up libpgm with a process's first context and tears it down with the last, without a
 * lock. One of our contexts may end on another thread while the next begins, so an idle one is
 * kept. It starts no thread. */
static void keep_one_context(void)
{
    static void *volatile kept;
    if (!kept)
        kept = zmq_ctx_new();
}

bool connection_open(struct connection *connection, const struct route *route, size_t index,
                     bool subscribe, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep_one_context);
    connection->context = zmq_ctx_new();
    connection->route = route;
    connection->index = index;
    bool open =
        connect_socket(connection, route, ZMQ_DEALER, route->queries.items[index],
                       &connection->queries, err) &&
        (!subscribe || connect_socket(connection, route, ZMQ_SUB, route->streams.items[index],
                                      &connection->stream, err));
    if (!open)
        connection_close(connection, false);
    return open;
}

static void *terminate(void *context)
{
    while (zmq_ctx_term(context) != 0 && errno == EINTR)
        continue;
    return NULL;
}

/* All signals are blocked in the new thread, so that it receives none of the program's. */
static bool terminate_in_background(void *context)
{
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, terminate, context) == 0;
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static void close_socket(void *socket, void *monitor)
{
    if (socket) {
        monitor_stop(socket);
        zmq_close(socket);
    }
    if (monitor)
        zmq_close(monitor);
}

/* A context's I/O thread may be stuck in a host name look-up. Each connection has its own context,
 * so that this delays neither the caller nor the connection to the next aggregator. */
void connection_close(struct connection *connection, bool given_up)
{
    close_socket(connection->queries, connection->monitor);
    close_socket(connection->stream, connection->stream_monitor);
    bool may_hang = given_up || connection->by_name;
    if (connection->context && !(may_hang && terminate_in_background(connection->context)))
        terminate(connection->context);
    *connection = (struct connection){0};
}

/* The socket is kept, and so are its subscriptions and its descriptor. */
static bool fall_back(struct connection *connection, bool for_stream)
{
    const struct route *route = connection->route;
    bool *done = for_stream ? &connection->stream_fell_back : &connection->queries_fell_back;
    if (*done || !route->credentials.fallback)
        return false;
    *done = true;
    void *socket = for_stream ? connection->stream : connection->queries;
    const char *endpoint = (for_stream ? route->streams : route->queries).items[connection->index];
    struct error ignored;
    zmq_disconnect(socket, endpoint);
    return handshake_use(socket, route->credentials.fallback, &ignored) &&
           zmq_connect(socket, endpoint) == 0;
}

bool connection_is_refused(struct connection *connection, struct arena *arena)
{
    const char *endpoint;
    for (enum handshake news; (news = handshake_read(connection->monitor, arena, &endpoint));)
        if (news == HANDSHAKE_DISCONNECTED)
            connection->broke = true;
        else if (news > connection->failure &&
                 (news != HANDSHAKE_DENIED || !fall_back(connection, false)) &&
                 (news != HANDSHAKE_HUNG_UP || ++connection->hang_ups >= HANG_UPS))
            connection->failure = news;
    /* An agent's key may send queries, but may not subscribe. */
    for (enum handshake news;
         connection->stream &&
         (news = handshake_read(connection->stream_monitor, arena, &endpoint));)
        if (news == HANDSHAKE_DENIED && !fall_back(connection, true))
            connection->failure = news;
    return connection->failure != HANDSHAKE_NO_EVENT;
}

bool connection_explain(const struct connection *connection, const struct route *route,
                        size_t index, struct arena *arena, struct error *err)
{
    if (connection->failure)
        error_set(err, ERR_REFUSED, "the aggregator at %s %s", route->queries.items[index],
                  handshake_explain(arena, connection->failure, &route->credentials));
    return connection->failure != HANDSHAKE_NO_EVENT;
}

/* The serial goes in the envelope, which the aggregator sends back. */
bool connection_send(struct connection *connection, struct bytes request)
{
    void *socket = connection->queries;
    return zmq_send(socket, &connection->serial, sizeof(connection->serial),
                    ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0 &&
           zmq_send(socket, "", 0, ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0 &&
           zmq_send(socket, request.data, request.size, ZMQ_DONTWAIT) >= 0;
}

/* Returns how many frames the next message has, or 0 if there is none. */
static size_t receive(void *socket, struct arena *arena, struct bytes *frames)
{
    size_t count = 0;
    for (bool more = true; more; count++) {
        zmq_msg_t part;
        zmq_msg_init(&part);
        while (zmq_msg_recv(&part, socket, ZMQ_DONTWAIT) < 0)
            if (errno != EINTR)
                return 0;
        size_t size = zmq_msg_size(&part);
        if (count < MAX_FRAMES)
            frames[count] = (struct bytes){arena_copy(arena, zmq_msg_data(&part), size), size};
        more = zmq_msg_more(&part);
        zmq_msg_close(&part);
    }
    return count;
}

bool connection_receive(struct connection *connection, struct arena *arena, struct bytes *reply)
{
    struct bytes frames[MAX_FRAMES],
        serial = {(const uint8_t *)&connection->serial, sizeof(connection->serial)};
    for (size_t count; (count = receive(connection->queries, arena, frames));) {
        if (count == 3 && bytes_equal(frames[0], serial)) {
            *reply = frames[2];
            connection->hang_ups = 0;
            connection->answered = true;
            return true;
        }
    }
    return false;
}

bool connection_receive_published(struct connection *connection, struct arena *arena,
                                  struct bytes *topic, struct bytes *body)
{
    struct bytes frames[MAX_FRAMES];
    for (size_t count; (count = receive(connection->stream, arena, frames));) {
        if (count == 2) {
            *topic = frames[0];
            *body = frames[1];
            return true;
        }
    }
    return false;
}

Pb__Reply *reply_decode(struct arena *arena, struct bytes bytes, Pb__Request__QueryCase query,
                        struct error *err)
{
    Pb__Reply *reply = message_decode(arena, &pb__reply__descriptor, bytes, &reply_limits, err);
    if (reply && reply->answer_case == PB__REPLY__ANSWER_ERROR) {
        error_from_message(reply->error, err);
        return NULL;
    }
    if (reply && (int)reply->answer_case == (int)query)
        return reply;

    if (reply)
        error_set(err, ERR_REFUSED, "it is the reply to a different query");
    error_prefix(err, "cannot use the aggregator's reply");
    err->code = ERR_REFUSED;
    return NULL;
}
