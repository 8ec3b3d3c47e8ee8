/* The daemons' ZeroMQ sockets, with the options that keep libzmq from losing peers or aborting.
 * docs/protocol.md gives the reason for each. Functions fail with ERR_REFUSED. */
#pragma once
#include "wire/keys.h"
#include "wire/message.h"

#include <czmq.h>
#include <stdatomic.h>

/* Call once, before any socket is made. */
void sockets_init(size_t max_sockets);

/* Like sockets_init, but with one I/O thread for each service, so that replies never wait behind
 * reports. */
void sockets_init_listener(void);

/* The ZAP domains, which tell the ZAP handler what a socket is for. */
#define DOMAIN_REPORTS "reports"
#define DOMAIN_QUERIES "queries"
#define DOMAIN_STREAM "the stream"

/* An XPUB, not yet connected. Every subscription that arrives can be read from it. */
zsock_t *socket_open_reporter(const struct credentials *credentials, struct error *err);
MUST_USE bool socket_connect(zsock_t *socket, const char *endpoint, struct error *err);

struct listening {
    const char *endpoint;
    const char *secret_key; /* NULL for no keys. */
    int queue;              /* For a PUB: how many messages may wait for each subscriber. */
    unsigned thread;        /* The number of the libzmq I/O thread that serves it. */
    zsock_t *monitor;       /* A new PAIR that receives connect and disconnect events, or NULL. */
};

/* A bound ROUTER, PUB, or SUB that is subscribed to everything. */
zsock_t *socket_listen(int type, const struct listening *how, struct error *err);

/* Closes a PUB and binds it again. That is the only way to disconnect a subscriber, and it
 * disconnects all of them. It blocks for a moment. */
MUST_USE bool socket_reopen_publisher(zsock_t **socket, const struct listening *how,
                                      struct error *err);

/* One received message. Frames that do not fit in `parts` are counted and dropped. */
struct frames {
    zmq_msg_t parts[8];
    size_t count, dropped_bytes;
};

/* Does not block. After true, call frames_close. */
MUST_USE bool frames_receive(zsock_t *socket, struct frames *out);
struct bytes frames_get(struct frames *frames, size_t index);
/* Returns a frame that carries the connection's properties. A ROUTER makes up the first itself. */
zmq_msg_t *frames_from_peer(struct frames *frames);
const char *frames_property(struct frames *frames,
                            const char *name);  /* A property of the connection, or NULL. */
const char *frames_peer(struct frames *frames); /* The sender's address, for messages. */
void frames_close(struct frames *frames);

/* Never blocks: a peer whose queue is full loses the whole message. */
void socket_send(zsock_t *socket, const struct bytes *frames, size_t count);

/* The same, but `unread` includes the last frame's size for as long as libzmq holds it. A ROUTER
 * fails with EAGAIN if the peer's queue is full, and with EHOSTUNREACH if the peer has gone. */
bool socket_send_counted(zsock_t *socket, const struct bytes *frames, size_t count,
                         atomic_size_t *unread);
