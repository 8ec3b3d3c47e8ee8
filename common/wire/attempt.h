/* One request on one connection, sent again for as long as its reply may be lost. Nothing here
 * blocks but attempt_wait. */
#pragma once
#include "wire/connection.h"

#include <zmq.h>

struct attempt {
    const Pb__Request *request;
    mono_ns deadline;
    mono_ns hold; /* What the deadline gains once the request is sent. */
    mono_ns send_at, pause, first_pause;
    struct connection *connection;
};

struct attempt attempt_new(const Pb__Request *request, mono_ns timeout);

/* Starts on this connection, or starts again on another, with the same deadline. */
void attempt_use(struct attempt *attempt, struct connection *connection);

/* Sends the request if that is due, and fills two items to poll. Returns when it is next due. */
mono_ns attempt_send(struct attempt *attempt, struct arena *arena, mono_ns now,
                     zmq_pollitem_t *items);

/* False at the deadline, or if the connection is refused. */
MUST_USE bool attempt_wait(struct attempt *attempt, struct arena *arena, struct bytes *reply);
