/* Requests that wait for their turn. Connections get equal shares of time: the one that has had the
 * least goes next, so a costly client waits for others and they hardly wait for it. Each
 * connection's requests stay in order. */
#pragma once
#include "base/clock.h"
#include "wire/socket.h"

/* A request of up to this size is always taken from a connection that has no other waiting. */
#define FAIR_QUEUE_SMALL_BYTES 1024

struct waiting_request {
    struct frames frames; /* From a ROUTER, so the first names the connection. */
    mono_ns received_at;
    struct waiting_request *prev, *next;
};

/* Starts zeroed. */
struct fair_queue {
    struct backlog *by_connection;
    struct backlog *turns;  /* The next to be served comes first. NULL if the queue is empty. */
    struct backlog *served; /* Between fair_queue_take and fair_queue_charge. */
    size_t bytes, n_turns;
    mono_ns share; /* The time that each connection has been due so far. */
};

void fair_queue_clear(struct fair_queue *queue); /* Frees the requests too. */
void waiting_request_free(struct waiting_request *request);

/* False if there is no room for it. */
MUST_USE bool fair_queue_add(struct fair_queue *queue, struct waiting_request *request);

/* NULL if the queue is empty. Otherwise fair_queue_charge must come next, with what it cost. */
struct waiting_request *fair_queue_take(struct fair_queue *queue);
void fair_queue_charge(struct fair_queue *queue, mono_ns cost);

/* Call it now and then. It forgets the idle connections that have not had more than their share. */
void fair_queue_tidy(struct fair_queue *queue);
