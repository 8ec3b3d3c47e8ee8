/* Sends one node's reports to its aggregators, and makes sure that each has the inventory that a
 * load refers to. It never blocks, and queues nothing for an aggregator that is disconnected. */
#pragma once
#include "base/clock.h"
#include "wire/socket.h"

struct publisher;

struct destination {
    struct strings endpoints;
    struct credentials credentials;
    size_t nodes_per_socket; /* 0 means one. */
    size_t first_thread;     /* Of those for names. */
};

/* Like sockets_init, but with I/O threads for the aggregators that are given by name. */
void publishers_init(size_t max_sockets, const struct destination *to);

/* Starts a new incarnation. Call publishers_init first. With `monitored`, failed handshakes are
 * logged and retried, which takes two more sockets. Fails with ERR_REFUSED. */
struct publisher *publisher_open(const char *node, const struct destination *to, bool monitored,
                                 mono_ns now, struct error *err);

/* Opens a publisher for a simulated node that sends on the socket of `host`. It learns of new
 * aggregators when publisher_serve is called on `host`. */
struct publisher *publisher_open_on_socket_of(const char *node, const struct publisher *host,
                                              mono_ns now);

/* The `first_thread` for a successor, since this one's threads may be stuck in a look-up. */
size_t publisher_next_thread(const struct publisher *publisher);

void publisher_free(struct publisher *publisher); /* Accepts NULL. */

/* Also sends each inventory and load on `socket`, a bound PUB that is borrowed. NULL stops that. */
void publisher_set_subscriber_socket(struct publisher *publisher, zsock_t *socket);

/* Keeps a copy of `inventory` with its header filled in, as a new generation if it differs. */
void publisher_set_inventory(struct publisher *publisher, const Pb__Inventory *inventory,
                             mono_ns interval);

/* For zmq_poll: readable when publisher_serve has something to do. */
void *publisher_socket(const struct publisher *publisher);

/* Processes subscriptions. Returns true if an aggregator is waiting for the inventory and a
 * load, or if the authorities have changed, which a load tells. */
bool publisher_serve(struct publisher *publisher);

/* Call this regularly on a `monitored` publisher. Returns true if it was refused and has just
 * reconnected. */
bool publisher_retry(struct publisher *publisher, mono_ns now);

/* Reconnects to `endpoint`, or to every aggregator if that is NULL. libzmq never retries by itself
 * after a refusal. */
void publisher_reconnect(struct publisher *publisher, const char *endpoint);

/* Returns how many times an aggregator has subscribed, including reconnections. */
uint64_t publisher_joins(const struct publisher *publisher);

/* Sends `load` with its header filled in, after the inventory if that is due. */
void publisher_send(struct publisher *publisher, const Pb__Load *load, mono_ns sampled_at,
                    mono_ns now);
