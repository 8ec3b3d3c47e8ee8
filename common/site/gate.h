/* The ZAP handler, without which a CURVE server takes any key. A process can have one. It has a
 * thread of its own, and everything here is for one other thread. */
#pragma once
#include "site/keyring.h"
#include "wire/socket.h"

struct gate;

/* Takes over `keyring`. Call it before any socket is bound. Fails with ERR_REFUSED. */
struct gate *gate_open(struct keyring *keyring, struct error *err);
void gate_close(struct gate *gate); /* Accepts NULL. */

/* Takes over `keyring`. True if subscribers must now be made to connect again. */
MUST_USE bool gate_replace_keys(struct gate *gate, struct keyring *keyring);

/* Who sent a message, by the keys of this moment, or NULL if its key has been revoked. With a NULL
 * gate there are no keys, and anyone is an admin. */
const struct peer *gate_identify(const struct gate *gate, struct frames *frames);

uint64_t gate_refusals(const struct gate *gate); /* Accepts NULL. */
