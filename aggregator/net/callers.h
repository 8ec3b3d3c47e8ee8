/* Who sent a message, and whether the sender is still connected. With keys, a caller is its key.
 * Without them it is the user that the kernel names, or an admin if the service is beyond loopback.
 *
 * A message tells only its descriptor, which may by now belong to another connection. So accepted
 * connections are numbered, and the ZAP handler stamps each handshake with the latest number. A
 * connection that delivers a message had its descriptor from before that stamp until after it. It
 * is therefore the last one on that descriptor whose number is not above the stamp. */
#pragma once
#include "auth/zap.h"
#include "wire/address.h"

struct callers;

/* Takes over `keyring`, which is NULL without keys. Call it before any socket is bound. Fails with
 * ERR_REFUSED. */
struct callers *callers_open(struct keyring *keyring, struct error *err);
void callers_close(struct callers *callers); /* Accepts NULL. Close the services' sockets first. */

struct zap *callers_zap(const struct callers *callers);

/* Opens the socket for reports or for queries. Call monitor_stop before destroying it. Fails with
 * ERR_REFUSED. */
zsock_t *callers_listen(struct callers *callers, enum service service, struct listening how,
                        struct error *err);

/* Returns NULL if the sender's key has been revoked. */
const struct peer *callers_identify(struct callers *callers, enum service service,
                                    struct frames *frames);

/* Whether the connection that brought this request has ended. */
bool callers_has_gone(struct callers *callers, struct frames *request);

/* A connection to the query service. The second function costs no system call, and so can learn of
 * a hang-up a tick late. */
struct caller_connection {
    size_t descriptor;
    uint64_t number;
};

struct caller_connection callers_connection_of(struct callers *callers, struct frames *request);
bool callers_is_connected(struct callers *callers, struct caller_connection connection);
uint64_t callers_count_closed(struct callers *callers); /* Connections for queries, so far. */

/* Call it now and then, so that the monitors' events do not pile up. */
void callers_tick(struct callers *callers);
