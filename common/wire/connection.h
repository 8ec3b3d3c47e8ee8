/* A client's connection to one aggregator. Nothing here blocks. It uses plain libzmq, since czmq
 * keeps global state. */
#pragma once
#include "base/clock.h"
#include "wire/handshake.h"
#include "wire/message.h"

/* How the message of a timeout starts if nothing at all was heard. */
#define NO_ANSWER "no answer from an aggregator"

/* How to reach the aggregators. */
struct route {
    struct strings queries; /* An endpoint for each aggregator. */
    struct strings streams; /* An endpoint for each aggregator, or an empty list. */
    mono_ns timeout;
    struct credentials credentials;
    bool beyond_loopback; /* Keys or the user allow any address. */
};

struct connection {
    void *context;
    void *queries, *stream; /* A DEALER, and a SUB with no subscription yet or NULL. */
    void *monitor, *stream_monitor;
    enum handshake failure; /* Why the aggregator refused the connection. */
    unsigned hang_ups;
    bool answered;
    bool broke; /* Set at each disconnection, for the caller to clear. */
    const struct route *route;
    size_t index;                             /* Of the aggregator, in `route`. */
    bool queries_fell_back, stream_fell_back; /* That socket now uses the fallback key. */
    bool by_name;    /* libzmq looks the name up again whenever the connection breaks. */
    uint64_t serial; /* Identifies the request whose reply is awaited. */
};

/* `connection` must be zeroed, and is zeroed again by a failure or by connection_close. `route` is
 * borrowed. Fails with ERR_REFUSED. */
MUST_USE bool connection_open(struct connection *connection, const struct route *route,
                              size_t index, bool subscribe, struct error *err);

/* With `given_up`, or a host name whose look-up may be stuck, it finishes in the background. */
void connection_close(struct connection *connection, bool given_up);

/* Returns whether the aggregator has refused the connection permanently. If it has refused a
 * personal key, this first connects again with the reader's. */
bool connection_is_refused(struct connection *connection, struct arena *arena);

/* If the handshake has failed, fills `err` with the cause, as ERR_REFUSED, and returns true. */
bool connection_explain(const struct connection *connection, const struct route *route,
                        size_t index, struct arena *arena, struct error *err);

/* False if there is no connection yet. A request may be sent again under the same `serial`. */
bool connection_send(struct connection *connection, struct bytes request);

/* Receives the reply to the current `serial`, copied into `arena`. Replies to other requests are
 * dropped. */
MUST_USE bool connection_receive(struct connection *connection, struct arena *arena,
                                 struct bytes *reply);

/* The next published message, copied into `arena`. */
MUST_USE bool connection_receive_published(struct connection *connection, struct arena *arena,
                                           struct bytes *topic, struct bytes *body);

/* Decodes the reply to a request with the member `query`. Fails with the error that the aggregator
 * gave, or with ERR_REFUSED. */
Pb__Reply *reply_decode(struct arena *arena, struct bytes bytes, Pb__Request__QueryCase query,
                        struct error *err);
