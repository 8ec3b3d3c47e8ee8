#include "wire/handshake.h"

#include "base/random.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <zmq.h>

bool handshake_use(void *socket, const struct credentials *credentials, struct error *err)
{
    const struct key *own = &credentials->own;
    return !credentials->server_key ||
           (zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, credentials->server_key, KEY_LENGTH + 1) ==
                0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, own->public_key, KEY_LENGTH + 1) == 0 &&
            zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, own->secret_key, KEY_LENGTH + 1) == 0) ||
           FAIL(err, ERR_REFUSED, "libzmq does not take the keys: %s", zmq_strerror(errno));
}

bool monitor_start(void *socket, void *monitor, int events)
{
    char endpoint[48];
    snprintf(endpoint, sizeof(endpoint), "inproc://monitor-%" PRIx64, random_id());
    /* A full monitor would block libzmq's thread. */
    return monitor && zmq_setsockopt(monitor, ZMQ_RCVHWM, &(int){0}, sizeof(int)) == 0 &&
           zmq_setsockopt(monitor, ZMQ_LINGER, &(int){0}, sizeof(int)) == 0 &&
           zmq_socket_monitor(socket, endpoint, events) == 0 && zmq_connect(monitor, endpoint) == 0;
}

bool handshake_watch(void *socket, void *monitor, bool disconnects_too)
{
    return monitor_start(socket, monitor,
                         (disconnects_too ? ZMQ_EVENT_DISCONNECTED : 0) |
                             ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                             ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH);
}

void monitor_stop(void *socket)
{
    zmq_socket_monitor(socket, NULL, 0);
}

enum handshake handshake_read(void *monitor, struct arena *arena, const char **endpoint)
{
    uint16_t event;
    char address[320];
    if (zmq_recv(monitor, &event, sizeof(event), ZMQ_DONTWAIT) < (int)sizeof(event))
        return HANDSHAKE_NO_EVENT;
    int length = zmq_recv(monitor, address, sizeof(address), ZMQ_DONTWAIT);
    *endpoint = arena_strndup(arena, address,
                              length > 0 && length < (int)sizeof(address) ? (size_t)length : 0);
    return event == ZMQ_EVENT_DISCONNECTED                ? HANDSHAKE_DISCONNECTED
           : event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH     ? HANDSHAKE_DENIED
           : event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL ? HANDSHAKE_MISMATCH
                                                          : HANDSHAKE_HUNG_UP;
}

const char *handshake_explain(struct arena *arena, enum handshake failure,
                              const struct credentials *credentials)
{
    if (failure == HANDSHAKE_DENIED)
        return arena_printf(
            arena, "has refused the key %s: it is not allowed there, or its role may not do this",
            credentials->path ? credentials->path : "that was given");
    if (!credentials->server_key)
        return "has refused the connection; if it uses keys, name their folder with --keys";
    return "has refused the connection: it uses no keys, or its key is not the " SERVER_KEY
        PUBLIC_SUFFIX " here";
}
