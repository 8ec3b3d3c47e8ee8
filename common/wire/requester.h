/* Sends a request to an aggregator and waits for the reply. Every call has a deadline, a request is
 * resent if its reply is lost, and a late reply is never taken for that of a later call. */
#pragma once
#include "wire/connection.h"

struct requester;

/* `route` is borrowed. Nothing is connected until the first call. */
struct requester *requester_new(const struct route *route);
void requester_free(struct requester *requester); /* Accepts NULL. */
DEFINE_AUTO(requester)

/* Tries the aggregators in turn, each for its part of the timeout, starting with the one that last
 * answered, or with the first if that is back. Requests about claims and disabling go to the
 * authority, as leader_search.h says. The reply is not decoded, and lives in `arena`. Fails with
 * ERR_TIMEOUT or ERR_REFUSED. */
MUST_USE bool requester_exchange(struct requester *requester, struct arena *arena,
                                 const Pb__Request *request, struct bytes *reply,
                                 struct error *err);

/* Calls requester_exchange, and then reply_decode. */
Pb__Reply *requester_call(struct requester *requester, struct arena *arena,
                          const Pb__Request *request, struct error *err);

/* The endpoint that gave the last answer, or NULL if that was the first or there was none. */
const char *requester_fallback(const struct requester *requester);
