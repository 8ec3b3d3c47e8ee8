/* Cuts off peers that make libzmq hold too much. No option of libzmq's can: a full queue lets a
 * peer abort it, and nothing bounds subscriptions or a message that is never finished.
 *
 * TCP knows how many bytes each connection has brought, and we know how many we have been given.
 * The rest is in libzmq. The two are compared whenever the process has grown. ipc:// is not
 * covered. */
#pragma once
#include "base/clock.h"
#include "wire/address.h"
#include "wire/socket.h"

struct bouncer;

/* `endpoints` has one for each service. */
struct bouncer *bouncer_new(const char *const *endpoints, bool has_keys, uint64_t descriptor_limit);
void bouncer_free(struct bouncer *bouncer); /* Accepts NULL. */

/* Call it for each message. False if it is left over from a connection that was cut; then drop it.
 */
MUST_USE bool bouncer_admits(struct bouncer *bouncer, enum service service, struct frames *frames);

/* Call it when that service's socket has nothing more. */
void bouncer_note_drained(struct bouncer *bouncer, enum service service);

/* Cuts the connection that a message came on. */
void bouncer_cut(struct bouncer *bouncer, enum service service, struct frames *frames);

/* Also warns when descriptors run short. */
void bouncer_tick(struct bouncer *bouncer, mono_ns now);

uint64_t bouncer_cuts(const struct bouncer *bouncer);
