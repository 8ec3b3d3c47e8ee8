#include "publisher.h"

#include "aggregator_list.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "wire/address.h"
#include "wire/card.h"
#include "wire/handshake.h"
#include "wire/report.h"

#define RETRY_AFTER (2 * SECOND)

enum {
    /* Repeat the inventory, in case both it and the request for it were lost. */
    LOADS_PER_INVENTORY = 30,
    SUBSCRIPTIONS_PER_CALL = 256,
    SPARE_THREADS = 4,     /* For names that a reload adds. They cannot be started later. */
    MAX_NAME_THREADS = 30, /* An affinity is a mask of the threads, in an int. */
};

struct publisher {
    zsock_t *socket, *shared, *monitor;
    const struct publisher *host; /* The publisher whose socket this one uses, or NULL. */
    struct arena *arena;
    char *node;
    struct destination to; /* Without the secret key. */
    mono_ns retry_at, hung_up_at;
    struct log_limit refusals;
    uint32_t generation;
    uint64_t incarnation, sequence, joins;
    mono_ns started_at;
    struct arena *inventory_arena;
    struct bytes inventory;
    bool inventory_due;
    struct aggregator_list
        *aggregators;             /* NULL with only one. It is the host's, if there is one. */
    uint64_t aggregators_version; /* Of the list that was last sent. */
};

/* How many of the first `count` endpoints have a host name. */
static size_t count_names(const struct destination *to, size_t count)
{
    size_t names = 0;
    for (size_t i = 0; i < count; i++)
        names += endpoint_has_name(to->endpoints.items[i]);
    return names;
}

void publishers_init(size_t max_sockets, const struct destination *to)
{
    size_t for_names = count_names(to, to->endpoints.count) + SPARE_THREADS;
    zsys_handler_set(NULL);
    zsys_set_io_threads(1 + (for_names < MAX_NAME_THREADS ? for_names : MAX_NAME_THREADS));
    sockets_init(max_sockets);
}

/* libzmq looks a name up before each try to connect, on the I/O thread that is to serve the
 * connection. So each name has a thread to itself, and all else is on the first. */
static bool connect_to(const struct publisher *publisher, size_t index, struct error *err)
{
    const char *endpoint = publisher->to.endpoints.items[index];
    size_t for_names = (size_t)zmq_ctx_get(zsys_init(), ZMQ_IO_THREADS) - 1;
    size_t place = publisher->to.first_thread + count_names(&publisher->to, index);
    zsock_set_affinity(publisher->socket,
                       for_names && endpoint_has_name(endpoint) ? 2 << place % for_names : 1);
    return socket_connect(publisher->socket, endpoint, err);
}

size_t publisher_next_thread(const struct publisher *publisher)
{
    return publisher->to.first_thread + count_names(&publisher->to, publisher->to.endpoints.count);
}

struct publisher *publisher_open(const char *node, const struct destination *to, bool monitored,
                                 mono_ns now, struct error *err)
{
    struct publisher *publisher = xcalloc(1, sizeof(*publisher));
    struct arena *arena = arena_new();
    *publisher = (struct publisher){
        .socket = socket_open_reporter(&to->credentials, err),
        .monitor = monitored ? zsock_new(ZMQ_PAIR) : NULL,
        .arena = arena,
        .node = arena_strdup(arena, node),
        .to.credentials = {arena_strdup(arena, to->credentials.server_key),
                           .path = arena_strdup(arena, to->credentials.path)},
        .to.first_thread = to->first_thread,
        .incarnation = random_id(),
        .started_at = now,
    };
    bool open =
        publisher->socket &&
        (!monitored ||
         (publisher->monitor && handshake_watch(zsock_resolve(publisher->socket),
                                                zsock_resolve(publisher->monitor), false)) ||
         FAIL(err, ERR_REFUSED, "cannot make a socket: %s", zmq_strerror(errno)));
    if (to->endpoints.count > 1) {
        publisher->aggregators = ARENA_NEW(arena, struct aggregator_list);
        aggregator_list_start(publisher->aggregators, to->endpoints.count, now);
    }
    if (open && to->nodes_per_socket > 1)
        zsock_set_sndhwm(publisher->socket, (int)(16 + 2 * to->nodes_per_socket));
    for (size_t i = 0; open && i < to->endpoints.count; i++) {
        strings_add(arena, &publisher->to.endpoints, arena_strdup(arena, to->endpoints.items[i]));
        open = connect_to(publisher, i, err);
    }
    if (!open)
        publisher_free(TAKE(publisher));
    return publisher;
}

struct publisher *publisher_open_on_socket_of(const char *node, const struct publisher *host,
                                              mono_ns now)
{
    struct publisher *publisher = xcalloc(1, sizeof(*publisher));
    *publisher = (struct publisher){.host = host,
                                    .arena = arena_new(),
                                    .to = host->to,
                                    .aggregators = host->aggregators,
                                    .incarnation = random_id(),
                                    .started_at = now};
    publisher->node = arena_strdup(publisher->arena, node);
    return publisher;
}

void publisher_free(struct publisher *publisher)
{
    if (!publisher)
        return;
    if (publisher->socket)
        monitor_stop(zsock_resolve(publisher->socket));
    zsock_destroy(&publisher->monitor);
    zsock_destroy(&publisher->socket);
    arena_free(publisher->inventory_arena);
    arena_free(publisher->arena);
    free(publisher);
}

void publisher_reconnect(struct publisher *publisher, const char *endpoint)
{
    struct strings all = publisher->to.endpoints;
    for (size_t i = 0; i < all.count; i++) {
        struct error err;
        if (endpoint && strings_contain(all, endpoint) && !text_equal(endpoint, all.items[i]))
            continue;
        zmq_disconnect(zsock_resolve(publisher->socket), all.items[i]);
        if (!connect_to(publisher, i, &err))
            log_warning("%s", err.message);
    }
}

bool publisher_retry(struct publisher *publisher, mono_ns now)
{
    if (now < publisher->retry_at)
        return false;
    publisher->retry_at = now + RETRY_AFTER;

    AUTO(arena) arena = arena_new();
    struct strings dropped = {0};
    const char *endpoint;
    for (enum handshake failure;
         (failure = handshake_read(zsock_resolve(publisher->monitor), arena, &endpoint));) {
        /* Do not log a single hang-up, which could be an aggregator that was killed. */
        if (failure != HANDSHAKE_HUNG_UP || now - publisher->hung_up_at < 3 * RETRY_AFTER)
            log_limited(&publisher->refusals, now, "the aggregator at %s %s; still trying",
                        endpoint, handshake_explain(arena, failure, &publisher->to.credentials));
        publisher->hung_up_at = now;
        if (failure != HANDSHAKE_HUNG_UP && !strings_contain(dropped, endpoint))
            strings_add(arena, &dropped, endpoint);
    }
    for (size_t i = 0; i < dropped.count; i++)
        publisher_reconnect(publisher, dropped.items[i]);
    return dropped.count > 0;
}

void publisher_set_subscriber_socket(struct publisher *publisher, zsock_t *socket)
{
    publisher->shared = socket;
}

void publisher_set_inventory(struct publisher *publisher, const Pb__Inventory *inventory,
                             mono_ns interval)
{
    AUTO(arena) arena = arena_new();
    Pb__Inventory stamped = *inventory;
    stamped.devices = card_fold_devices(arena, inventory->devices, inventory->n_devices);
    stamped.node = publisher->node;
    stamped.agent_version = GPUROLL_VERSION;
    PB_SET(&stamped, incarnation, publisher->incarnation);
    PB_SET(&stamped, generation, publisher->generation);
    PB_SET(&stamped, interval_ms, (uint32_t)(interval / MILLISECOND));
    PB_SET(&stamped, aggregators, (uint32_t)publisher->to.endpoints.count);
    if (bytes_equal(message_pack(arena, &stamped.base), publisher->inventory))
        return;

    stamped.generation = ++publisher->generation;
    arena_free(publisher->inventory_arena);
    publisher->inventory_arena = arena_new();
    publisher->inventory = message_pack(publisher->inventory_arena, &stamped.base);
    publisher->inventory_due = true;
}

void *publisher_socket(const struct publisher *publisher)
{
    return zsock_resolve(publisher->socket);
}

/* Returns whether the subscription asks for the inventory. */
static bool take_subscription(struct publisher *publisher, struct bytes topic)
{
    struct bytes rest = topic;
    if (bytes_take_prefix(&rest, TOPIC_RESEND))
        return topic_is(topic, TOPIC_RESEND, publisher->node);
    if (bytes_take_prefix(&rest, TOPIC_AUTHORITY) || bytes_take_prefix(&rest, TOPIC_STANDBY))
        return false;
    if (!bytes_take_prefix(&rest, TOPIC_REFUSED)) {
        publisher->joins++;
        return true;
    }
    AUTO(arena) arena = arena_new();
    if (bytes_equal(topic, bytes_of(topic_refusal(arena, publisher->incarnation))))
        log_limited(
            &publisher->refusals, clock_now(),
            publisher->to.credentials.server_key
                ? "an aggregator has refused the key for the node %s: it is bound to other nodes there"
                : "an aggregator has refused the reports of %s: without keys, only root and the aggregator's own user may report",
            publisher->node);
    return false;
}

bool publisher_serve(struct publisher *publisher)
{
    bool wanted = publisher->host && publisher->joins != publisher->host->joins;
    if (wanted)
        publisher->joins = publisher->host->joins;
    struct frames frames;
    for (int i = 0; publisher->socket && i < SUBSCRIPTIONS_PER_CALL &&
                    frames_receive(publisher->socket, &frames);
         i++) {
        /* A subscription is the byte 1 and a topic, and its end has the byte 0. */
        struct bytes topic = frames_get(&frames, 0);
        bool subscribed = bytes_take_prefix(&topic, "\1");
        if (subscribed)
            wanted = take_subscription(publisher, topic) || wanted;
        else if (topic.size)
            topic = (struct bytes){topic.data + 1, topic.size - 1};
        if (publisher->aggregators)
            aggregator_list_take(publisher->aggregators, topic, subscribed, clock_now());
        frames_close(&frames);
    }
    if (wanted)
        publisher->inventory_due = true;
    if (!publisher->aggregators)
        return wanted;
    aggregator_list_tick(publisher->aggregators, clock_now());
    return wanted || publisher->aggregators->version != publisher->aggregators_version;
}

uint64_t publisher_joins(const struct publisher *publisher)
{
    return publisher->joins;
}

static void send_report(zsock_t *socket, const char *topic, struct bytes body)
{
    socket_send(socket, (struct bytes[]){bytes_of(topic), body}, 2);
}

void publisher_send(struct publisher *publisher, const Pb__Load *load, mono_ns sampled_at,
                    mono_ns now)
{
    AUTO(arena) arena = arena_new();
    const char *inventory_topic = topic_name(arena, TOPIC_INVENTORY, publisher->node),
               *load_topic = topic_name(arena, TOPIC_LOAD, publisher->node);
    zsock_t *socket = publisher->host ? publisher->host->socket : publisher->socket;
    /* Adding the random incarnation staggers the repeats of nodes that started together. */
    if (publisher->inventory_due ||
        (publisher->sequence + (publisher->incarnation >> 1)) % LOADS_PER_INVENTORY == 0)
        send_report(socket, inventory_topic, publisher->inventory);
    publisher->inventory_due = false;

    Pb__Load stamped = *load;
    stamped.node = publisher->node;
    PB_SET(&stamped, incarnation, publisher->incarnation);
    PB_SET(&stamped, generation, publisher->generation);
    PB_SET(&stamped, sequence, ++publisher->sequence);
    PB_SET(&stamped, uptime_ms, (uint64_t)((now - publisher->started_at) / MILLISECOND));
    mono_ns age_ms = (now - sampled_at) / MILLISECOND;
    PB_SET(&stamped, age_ms, age_ms < UINT32_MAX ? (uint32_t)age_ms : UINT32_MAX);
    if (publisher->aggregators) {
        stamped.authorities = aggregator_list_describe(publisher->aggregators, arena);
        publisher->aggregators_version = publisher->aggregators->version;
    }
    struct bytes body = message_pack(arena, &stamped.base);
    send_report(socket, load_topic, body);

    /* A PUB does not report new subscribers, so every load comes with the inventory. An XPUB would
     * report them, but a flood of subscriptions can stall it. */
    if (publisher->shared) {
        send_report(publisher->shared, inventory_topic, publisher->inventory);
        send_report(publisher->shared, load_topic, body);
    }
}
