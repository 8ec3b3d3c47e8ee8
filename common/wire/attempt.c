#include "wire/attempt.h"

#include "wire/claim_request.h"

#define FIRST_RESEND_AFTER SECOND /* Each later wait is twice the last. */

/* The reply to a request in the queue is held back, so only a broken connection has lost it. */
static mono_ns hold_of(const Pb__Request *request)
{
    bool claims = request->query_case == PB__REQUEST__QUERY_CLAIM;
    return claims ? longest_hold(request->claim->wait_ms) : 0;
}

struct attempt attempt_new(const Pb__Request *request, mono_ns timeout)
{
    return (struct attempt){request, clock_now() + timeout, hold_of(request),
                            .first_pause = earliest(timeout / 2, FIRST_RESEND_AFTER)};
}

void attempt_use(struct attempt *attempt, struct connection *connection)
{
    attempt->connection = connection;
    attempt->send_at = 0;
    attempt->pause = attempt->first_pause + hold_of(attempt->request);
    connection->serial++;
}

/* Says how long the reply is still wanted, so that the aggregator does no work for nobody. */
static bool send_request(const struct attempt *attempt, struct arena *arena, mono_ns now)
{
    Pb__Request request = *attempt->request;
    mono_ns left = attempt->deadline + attempt->hold - now;
    PB_SET(&request, timeout_ms, (uint64_t)((left + MILLISECOND - 1) / MILLISECOND));
    return connection_send(attempt->connection, message_pack(arena, &request.base));
}

mono_ns attempt_send(struct attempt *attempt, struct arena *arena, mono_ns now,
                     zmq_pollitem_t *items)
{
    struct connection *connection = attempt->connection;
    if (connection->broke) {
        connection->broke = false;
        attempt->send_at = now;
        attempt->pause = attempt->first_pause;
    }
    if (now >= attempt->send_at && send_request(attempt, arena, now)) {
        attempt->deadline += attempt->hold;
        attempt->hold = 0;
        attempt->send_at = now + attempt->pause;
        attempt->pause *= 2;
    }
    bool unsent = now >= attempt->send_at;
    items[0] =
        (zmq_pollitem_t){connection->queries, .events = ZMQ_POLLIN | (unsent ? ZMQ_POLLOUT : 0)};
    items[1] = (zmq_pollitem_t){connection->monitor, .events = ZMQ_POLLIN};
    return unsent ? attempt->deadline : earliest(attempt->deadline, attempt->send_at);
}

bool attempt_wait(struct attempt *attempt, struct arena *arena, struct bytes *reply)
{
    while (!connection_receive(attempt->connection, arena, reply)) {
        mono_ns now = clock_now();
        if (now >= attempt->deadline || connection_is_refused(attempt->connection, arena))
            return false;
        zmq_pollitem_t items[2];
        mono_ns due_at = attempt_send(attempt, arena, now, items);
        zmq_poll(items, ARRAY_LEN(items), clock_timeout_ms(now, due_at));
    }
    return true;
}
