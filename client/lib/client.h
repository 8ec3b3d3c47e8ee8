/* Asks an aggregator. Every call has a deadline, and a lost reply harms no later call. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

struct client;

/* `endpoints` is borrowed. Nothing is connected until the first call. */
struct client *client_new(struct strings endpoints, mono_ns timeout);
void client_free(struct client *client); /* Accepts NULL. */
DEFINE_AUTO(client)

/* Tries the endpoints in turn, each for its part of the timeout, starting with the one that last
 * answered. The reply lives in `arena` and has the member that goes with the request's. Fails with
 * ERR_TIMEOUT, or with the error that the aggregator gave. */
Pb__Reply *client_call(struct client *client, struct arena *arena, const Pb__Request *request,
                       struct error *err);
