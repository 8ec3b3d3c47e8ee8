#include "wire/requester.h"

#include "base/random.h"
#include "base/units.h"
#include "wire/claim_request.h"
#include "wire/decode.h"

#include <inttypes.h>
#include <zmq.h>

#define FIRST_RESEND_AFTER SECOND /* Each later wait is twice the last. */
#define PROBE_PAUSE (500 * MILLISECOND)
#define PROBE_TIMEOUT (200 * MILLISECOND)

struct requester {
    const struct route *route;
    size_t current;
    struct connection connection; /* To the current aggregator, if it is open. */
    bool answered;                /* A reply has come on this connection. */
    struct connection probe;      /* To the first aggregator, while another is the current one. */
    mono_ns probe_at;
};

struct requester *requester_new(const struct route *route)
{
    struct requester *requester = xcalloc(1, sizeof(*requester));
    requester->route = route;
    return requester;
}

void requester_free(struct requester *requester)
{
    if (!requester)
        return;
    connection_close(&requester->connection, !requester->answered);
    connection_close(&requester->probe, true);
    free(requester);
}

static void switch_aggregator(struct requester *requester, size_t index)
{
    connection_close(&requester->connection, true);
    requester->answered = false;
    struct error err;
    if (index && !requester->probe.context &&
        !connection_open(&requester->probe, requester->route, 0, false, &err))
        requester->probe_at = 0; /* The next call tries again. */
    requester->current = index;
    if (!index) {
        requester->connection = requester->probe;
        requester->probe = (struct connection){0};
    }
}

/* Says how long the reply is still wanted, so that the aggregator does no work for nobody. */
static bool send_request(struct connection *connection, struct arena *arena, Pb__Request request,
                         mono_ns left)
{
    PB_SET(&request, timeout_ms, (uint64_t)((left + MILLISECOND - 1) / MILLISECOND));
    return connection_send(connection, message_pack(arena, &request.base));
}

static bool await_reply(struct connection *connection, struct arena *arena,
                        const Pb__Request *request, mono_ns timeout, struct bytes *reply)
{
    mono_ns now = clock_now(), deadline = now + timeout, send_at = now;
    const mono_ns first_pause = timeout / 2 < FIRST_RESEND_AFTER ? timeout / 2 : FIRST_RESEND_AFTER;
    /* The reply to a request in the queue is held back, so only a broken connection has lost it. */
    mono_ns hold =
        request->query_case == PB__REQUEST__QUERY_CLAIM ? longest_hold(request->claim->wait_ms) : 0;
    mono_ns pause = first_pause + hold;
    connection->serial++;
    for (; !connection_receive(connection, arena, reply); now = clock_now()) {
        if (now >= deadline || connection_is_refused(connection, arena))
            return false;
        if (connection->broke) {
            connection->broke = false;
            send_at = now;
            pause = first_pause;
        }
        if (now >= send_at && send_request(connection, arena, *request, deadline + hold - now)) {
            deadline += hold;
            hold = 0;
            send_at = now + pause;
            pause *= 2;
        }
        bool unsent = now >= send_at;
        zmq_pollitem_t items[] = {
            {connection->queries, .events = ZMQ_POLLIN | (unsent ? ZMQ_POLLOUT : 0)},
            {connection->monitor, .events = ZMQ_POLLIN}};
        zmq_poll(items, ARRAY_LEN(items),
                 clock_timeout_ms(now, unsent || deadline < send_at ? deadline : send_at));
    }
    return true;
}

/* The probe connects in the background, so an aggregator that is still away costs a call no time.
 */
static bool first_is_back(struct requester *requester, struct arena *arena)
{
    struct connection *probe = &requester->probe;
    if (clock_now() < requester->probe_at)
        return false;
    requester->probe_at = clock_now() + PROBE_PAUSE;
    if (probe->context && connection_is_refused(probe, arena))
        connection_close(probe, true);
    struct error err;
    if (!probe->context && !connection_open(probe, requester->route, 0, false, &err))
        return false;
    if (zmq_poll(&(zmq_pollitem_t){probe->queries, .events = ZMQ_POLLOUT}, 1, 0) <= 0)
        return false;

    Pb__Request *request = PB_NEW(arena, request);
    request->query_case = PB__REQUEST__QUERY_STATUS;
    request->status = PB_NEW(arena, status_request);
    struct bytes reply;
    return await_reply(probe, arena, request, PROBE_TIMEOUT, &reply);
}

const char *requester_fallback(const struct requester *requester)
{
    return requester->current && requester->answered
               ? requester->route->queries.items[requester->current]
               : NULL;
}

/* Only the authority knows the claims, so any other aggregator would give a wrong answer. */
static bool needs_authority(const Pb__Request *request)
{
    switch (request->query_case) {
    case PB__REQUEST__QUERY_CLAIM:
    case PB__REQUEST__QUERY_RENEW:
    case PB__REQUEST__QUERY_RELEASE:
    case PB__REQUEST__QUERY_CLAIMS:
    case PB__REQUEST__QUERY_QUEUE:
    case PB__REQUEST__QUERY_DISABLE:
    case PB__REQUEST__QUERY_ENABLE:
        return true;
    default:
        return false;
    }
}

/* Adds an idempotency key to a claim or release that has none, so that it can safely be resent. */
static const Pb__Request *make_repeatable(struct arena *arena, const Pb__Request *request)
{
    bool claims = request->query_case == PB__REQUEST__QUERY_CLAIM;
    if (!claims && request->query_case != PB__REQUEST__QUERY_RELEASE)
        return request;
    Pb__Request *copy = message_copy(arena, &request->base);
    char **key = claims ? &copy->claim->key : &copy->release->key;
    *key = *key ? *key : arena_printf(arena, "%" PRIx64, random_id());
    return copy;
}

bool requester_exchange(struct requester *requester, struct arena *arena,
                        const Pb__Request *request, struct bytes *reply, struct error *err)
{
    const struct route *route = requester->route;
    struct strings asked = route->queries;
    request = make_repeatable(arena, request);
    if (needs_authority(request))
        asked.count = 1;
    if (requester->current && (asked.count == 1 || first_is_back(requester, arena)))
        switch_aggregator(requester, 0);
    bool refused = false;
    for (size_t tried = 0; tried < asked.count; tried++) {
        struct connection *connection = &requester->connection;
        /* A refusal is from an earlier call, and the key may have been allowed since. */
        if (connection->context && (connection_is_refused(connection, arena) ||
                                    (connection->queries_fell_back && needs_authority(request))))
            switch_aggregator(requester, requester->current);
        if (!connection->context &&
            !connection_open(connection, route, requester->current, false, err))
            return false;
        if (await_reply(connection, arena, request, route->timeout / (mono_ns)asked.count, reply))
            return requester->answered = true;
        refused = connection_explain(connection, route, requester->current, arena, err) || refused;
        switch_aggregator(requester, (requester->current + 1) % asked.count);
    }
    return !refused &&
           FAIL(err, ERR_TIMEOUT, "no answer from an aggregator at %s within %s",
                strings_join(arena, asked, " or "), format_duration(arena, route->timeout));
}

Pb__Reply *requester_call(struct requester *requester, struct arena *arena,
                          const Pb__Request *request, struct error *err)
{
    struct bytes reply;
    return requester_exchange(requester, arena, request, &reply, err)
               ? reply_decode(arena, reply, request->query_case, err)
               : NULL;
}
