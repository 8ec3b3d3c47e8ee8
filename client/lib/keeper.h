/* Renews claims on a thread of its own, over one connection, the most urgent first. Call these
 * functions from one thread at a time. None of them jumps when memory runs out, because that would
 * leave the lock held. */
#pragma once
#include "wire/requester.h"

struct keeper;

/* `route` is borrowed. Fails with ERR_REFUSED. */
struct keeper *keeper_new(const struct route *route, struct error *err);
void keeper_free(struct keeper *keeper); /* Accepts NULL. Waits for a renewal that is under way. */

/* `claim` is from the reply to a renewal that was sent at `asked_at`. */
MUST_USE bool keeper_add(struct keeper *keeper, const Pb__Claim *claim, mono_ns asked_at,
                         struct error *err);
void keeper_remove(struct keeper *keeper, const char *id);
bool keeper_holds(struct keeper *keeper, const char *id);

/* The id is valid until the next call. */
const char *keeper_next_lost(struct keeper *keeper);
int keeper_fd(const struct keeper *keeper);
