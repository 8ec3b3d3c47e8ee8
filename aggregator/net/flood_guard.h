/* Follows TCP connections, so that one that floods can be found and cut off. TCP counts the bytes
 * that each has received, and this counts those that libzmq has delivered. The difference is in
 * libzmq's buffers, which budgets.h limits. */
#pragma once
#include "base/clock.h"
#include "wire/address.h"
#include "wire/socket.h"

struct flood_guard;

/* `endpoints` has one for each service. */
struct flood_guard *flood_guard_new(const char *const *endpoints, bool has_keys);
void flood_guard_free(struct flood_guard *guard); /* Accepts NULL. */

/* Call it for each message. False if it is left over from a connection that was cut; then drop it.
 */
MUST_USE bool flood_guard_admits(struct flood_guard *guard, enum service service,
                                 struct frames *frames);

/* Call it when that service's socket has nothing more. */
void flood_guard_note_drained(struct flood_guard *guard, enum service service);

/* Whether the connection that has the message's descriptor now is surely the one that sent it. A
 * message can outlive its connection, and libzmq then gives the descriptor to another. */
bool flood_guard_knows_connection(struct flood_guard *guard, enum service service,
                                  struct frames *frames);

/* Cuts the connection that a message came on. Call it only if that connection is known. */
void flood_guard_cut(struct flood_guard *guard, enum service service, struct frames *frames);

/* It goes on naming one connection after the descriptor has been given to another. */
struct connection_id {
    int fd;
    enum service service;
    uint64_t cookie;
};

/* False unless `fd` is a TCP socket on one of the services' ports. */
MUST_USE bool flood_guard_find(struct flood_guard *guard, int fd, struct connection_id *out);

/* UINT64_MAX / 2 if the connection is known to have ended. */
uint64_t flood_guard_delivered(const struct flood_guard *guard, struct connection_id id);

/* Stands for the connection's key. It is 0 without keys, and until a message has come. */
uint64_t flood_guard_key_hash(const struct flood_guard *guard, struct connection_id id);

/* False if the connection has already ended. */
bool flood_guard_cut_id(struct flood_guard *guard, struct connection_id id);

unsigned flood_guard_port(const struct flood_guard *guard, enum service service);
uint64_t flood_guard_cuts(const struct flood_guard *guard);
