/* The connecting side of CURVE, and why a handshake failed, which libzmq tells only a monitor. */
#pragma once
#include "wire/keys.h"

enum handshake {
    HANDSHAKE_NO_NEWS,
    HANDSHAKE_HUNG_UP, /* libzmq tries again by itself. After the next two it never does. */
    HANDSHAKE_MISMATCH,
    HANDSHAKE_DENIED,
};

/* Call it before connecting. It does nothing without keys. Fails with ERR_REFUSED. */
MUST_USE bool handshake_use(void *socket, const struct credentials *credentials, struct error *err);

/* Has the failures of `socket` go to `monitor`, a new PAIR of the same context. Before closing
 * either, call handshake_unwatch. */
MUST_USE bool handshake_watch(void *socket, void *monitor);
void handshake_unwatch(void *socket);

/* The next failure, and the endpoint as libzmq has it. Does not block. */
enum handshake handshake_read(void *monitor, struct arena *arena, const char **endpoint);

/* What to tell the user, after "the aggregator at ENDPOINT". */
const char *handshake_explain(struct arena *arena, enum handshake failure,
                              const struct credentials *credentials);
