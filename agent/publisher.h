/* Sends one node's reports to its aggregators, and sees to it that each of them has the inventory
 * that a load refers to. Never blocks, and queues nothing for an aggregator that is away. */
#pragma once
#include "base/clock.h"
#include "wire/socket.h"

struct publisher;

struct destination {
    struct strings endpoints;
    struct credentials credentials;
    size_t nodes_per_socket; /* 0 for one. */
};

/* Starts a new incarnation. Call sockets_init first. One that is `watchful` logs why it is refused,
 * and then tries again; that takes two more sockets. Fails with ERR_REFUSED. */
struct publisher *publisher_open(const char *node, const struct destination *to, bool watchful,
                                 mono_ns now, struct error *err);

/* For a simulated node that uses the socket of `host`, and hears of joins when that is served. */
struct publisher *publisher_open_guest(const char *node, const struct publisher *host, mono_ns now);

void publisher_free(struct publisher *publisher); /* Accepts NULL. */

/* Also sends each load, after its inventory, to whoever subscribes at `socket`, a bound PUB that
 * is borrowed. NULL ends that. */
void publisher_share(struct publisher *publisher, zsock_t *socket);

/* Keeps a copy of `inventory` with its header filled in, as a new generation if it differs. */
void publisher_set_inventory(struct publisher *publisher, const Pb__Inventory *inventory,
                             mono_ns interval);

/* For zmq_poll: readable when publisher_serve has something to do. */
void *publisher_socket(const struct publisher *publisher);

/* Takes in subscriptions. True if an aggregator now waits for the inventory and a load. */
bool publisher_serve(struct publisher *publisher);

/* For a watchful one, now and then. True if it was refused, and has just connected anew. */
bool publisher_retry(struct publisher *publisher, mono_ns now);

/* libzmq never tries again after a refusal. With NULL, this does so for every aggregator. */
void publisher_reconnect(struct publisher *publisher, const char *endpoint);

/* How many aggregators have subscribed so far, counting each return. */
uint64_t publisher_joins(const struct publisher *publisher);

/* Sends `load` with its header filled in, after the inventory if that is due. */
void publisher_send(struct publisher *publisher, const Pb__Load *load, mono_ns sampled_at,
                    mono_ns now);
