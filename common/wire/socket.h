/* The daemons' ZeroMQ sockets, with the options that keep libzmq from losing peers or aborting.
 * docs/protocol.md gives the reason for each. Functions fail with ERR_REFUSED. */
#pragma once
#include "wire/message.h"

#include <czmq.h>

/* Call once, before any socket is made. */
void sockets_init(size_t max_sockets);

/* An XPUB connected to each of `endpoints`. Every subscription that arrives can be read from it. */
zsock_t *socket_open_reporter(struct strings endpoints, struct error *err);

/* A bound SUB, subscribed to everything, or a bound ROUTER. */
zsock_t *socket_listen(int type, const char *endpoint, struct error *err);

/* A bound PUB that keeps up to `queue` messages for each subscriber. */
zsock_t *socket_publish(const char *endpoint, int queue, struct error *err);

/* One received message. Frames past the last that fits are counted and dropped. */
struct frames {
    zmq_msg_t parts[8];
    size_t count;
};

/* Does not block. After true, call frames_close. */
MUST_USE bool frames_receive(zsock_t *socket, struct frames *out);
struct bytes frames_get(struct frames *frames, size_t index);
const char *frames_peer(struct frames *frames); /* The sender's address, for messages. */
void frames_close(struct frames *frames);

/* Never blocks: a peer whose queue is full loses the whole message. */
void socket_send(zsock_t *socket, const struct bytes *frames, size_t count);
