#include "lib/client.h"

#include "base/units.h"
#include "wire/address.h"
#include "wire/decode.h"

#include <errno.h>
#include <pthread.h>
#include <zmq.h>

#define RECONNECT_MS                                                                               \
    20 /* An aggregator that is just starting should not cost the whole timeout.                   \
        */

struct client {
    struct strings endpoints;
    mono_ns timeout;
    size_t current;
    void *context, *socket; /* The socket is connected to the current endpoint, or NULL. */
};

struct client *client_new(struct strings endpoints, mono_ns timeout)
{
    struct client *client = xcalloc(1, sizeof(*client));
    *client = (struct client){.endpoints = endpoints, .timeout = timeout};
    return client;
}

static void *terminate(void *context)
{
    zmq_ctx_term(context);
    return NULL;
}

/* A context's thread may be stuck in a host name look-up, which would hold up both the next
 * endpoint and the caller. So each connection has its own, and one that is given up ends in the
 * background. */
static void disconnect(struct client *client, bool given_up)
{
    if (client->socket)
        zmq_close(TAKE(client->socket));
    pthread_t thread;
    if (client->context && given_up && !pthread_create(&thread, NULL, terminate, client->context))
        pthread_detach(thread);
    else if (client->context)
        terminate(client->context);
    client->context = NULL;
}

void client_free(struct client *client)
{
    if (client)
        disconnect(client, false);
    free(client);
}

static void set_option(void *socket, int option, int value)
{
    zmq_setsockopt(socket, option, &value, sizeof(value));
}

static bool connect_current(struct client *client)
{
    const char *endpoint = client->endpoints.items[client->current];
    client->context = zmq_ctx_new();
    client->socket = client->context ? zmq_socket(client->context, ZMQ_REQ) : NULL;
    if (!client->socket)
        return false;

    int64_t max_bytes = (int64_t)reply_limits.max_bytes;
    zmq_setsockopt(client->socket, ZMQ_MAXMSGSIZE, &max_bytes, sizeof(max_bytes));
    set_option(client->socket, ZMQ_LINGER, 0);
    set_option(client->socket, ZMQ_RECONNECT_IVL, RECONNECT_MS);
    set_option(client->socket, ZMQ_IPV6, endpoint_is_ipv6(endpoint));
    return zmq_connect(client->socket, endpoint) == 0;
}

/* False if no reply came by the deadline. */
static bool exchange(struct client *client, struct bytes request, mono_ns deadline,
                     zmq_msg_t *reply)
{
    if ((!client->socket && !connect_current(client)) ||
        zmq_send(client->socket, request.data, request.size, ZMQ_DONTWAIT) < 0)
        return false;

    zmq_pollitem_t item = {.socket = client->socket, .events = ZMQ_POLLIN};
    while (zmq_poll(&item, 1, clock_timeout_ms(clock_now(), deadline)) < 0 && errno == EINTR)
        continue;
    return zmq_msg_recv(reply, client->socket, ZMQ_DONTWAIT) >= 0 && !zmq_msg_more(reply);
}

static Pb__Reply *read_reply(struct arena *arena, const Pb__Request *request, zmq_msg_t *frame,
                             const char *endpoint, struct error *err)
{
    struct bytes bytes = {zmq_msg_data(frame), zmq_msg_size(frame)};
    Pb__Reply *reply = message_decode(arena, &pb__reply__descriptor, bytes, &reply_limits, err);
    if (reply && reply->answer_case == PB__REPLY__ANSWER_ERROR) {
        error_from_message(reply->error, err);
        return NULL;
    }
    if (reply && (int)reply->answer_case == (int)request->query_case)
        return reply;

    if (reply)
        error_set(err, ERR_REFUSED, "it answers another question");
    error_prefix(err, "cannot use the reply from %s", endpoint);
    err->code = ERR_REFUSED;
    return NULL;
}

Pb__Reply *client_call(struct client *client, struct arena *arena, const Pb__Request *request,
                       struct error *err)
{
    struct bytes bytes = message_pack(arena, &request->base);
    size_t count = client->endpoints.count;
    for (size_t tried = 0; tried < count; tried++) {
        zmq_msg_t frame;
        zmq_msg_init(&frame);
        bool answered =
            exchange(client, bytes, clock_now() + client->timeout / (mono_ns)count, &frame);
        Pb__Reply *reply = answered ? read_reply(arena, request, &frame,
                                                 client->endpoints.items[client->current], err)
                                    : NULL;
        zmq_msg_close(&frame);
        if (answered)
            return reply;
        disconnect(client, true);
        client->current = (client->current + 1) % count;
    }
    error_set(err, ERR_TIMEOUT, "no answer from an aggregator at %s within %s",
              strings_join(arena, client->endpoints, " or "),
              format_duration(arena, client->timeout));
    return NULL;
}
