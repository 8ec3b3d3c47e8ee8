/* The client side of CURVE. libzmq reports a failed handshake only to a socket monitor, so this
 * also reads and explains the monitor's events. */
#pragma once
#include "wire/keys.h"

enum handshake {
    HANDSHAKE_NO_EVENT,
    HANDSHAKE_DISCONNECTED, /* No failure, and only reported to those who ask for it. */
    HANDSHAKE_HUNG_UP, /* libzmq retries after this one by itself, but never after the next two. */
    HANDSHAKE_MISMATCH,
    HANDSHAKE_DENIED,
};

/* Call it before connecting. It does nothing without keys. Fails with ERR_REFUSED. */
MUST_USE bool handshake_use(void *socket, const struct credentials *credentials, struct error *err);

/* Sends these ZMQ_EVENTs of `socket` to `monitor`, which is a new PAIR of the same context. Call
 * monitor_stop before closing either socket. */
MUST_USE bool monitor_start(void *socket, void *monitor, int events);
void monitor_stop(void *socket);

/* Calls monitor_start for the events of failed handshakes. */
MUST_USE bool handshake_watch(void *socket, void *monitor, bool disconnects_too);

/* The next failure, and the endpoint as libzmq has it. Does not block. */
enum handshake handshake_read(void *monitor, struct arena *arena, const char **endpoint);

/* What to tell the user, after "the aggregator at ENDPOINT". */
const char *handshake_explain(struct arena *arena, enum handshake failure,
                              const struct credentials *credentials);
