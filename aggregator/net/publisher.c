#include "net/publisher.h"

#include "base/log.h"
#include "net/budgets.h"
#include "wire/handshake.h"

#include <pthread.h>
#include <stdatomic.h>
#include <utlist.h>

#define MAX_WAITING_BYTES (64 * MIB)

struct publisher {
    pthread_t thread;
    zsock_t *socket; /* The thread's. NULL while it cannot be bound again. */
    struct arena *arena;
    struct listening how;
    int connections; /* Counted from `how.monitor`, which only the first socket has. */
    atomic_bool dropping, no_subscribers;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct pub_batch *waiting;
    size_t waiting_bytes;
    bool stopping;
};

/* Returns NULL when the thread is to stop and no batch is left. */
static struct pub_batch *await_batches(struct publisher *publisher)
{
    pthread_mutex_lock(&publisher->lock);
    while (!publisher->waiting && !publisher->stopping)
        pthread_cond_wait(&publisher->wake, &publisher->lock);
    struct pub_batch *batches = TAKE(publisher->waiting);
    publisher->waiting_bytes = 0;
    pthread_mutex_unlock(&publisher->lock);
    return batches;
}

static void send_batch(struct publisher *publisher, const struct pub_batch *batch)
{
    for (size_t i = 0; publisher->socket && i < batch->count; i++)
        socket_send_counted(publisher->socket,
                            (struct bytes[]){batch->items[i].topic, batch->items[i].body}, 2,
                            budgets_unread(SERVICE_STREAM));
}

static void stop_counting(struct publisher *publisher)
{
    if (publisher->socket)
        monitor_stop(zsock_resolve(publisher->socket));
    zsock_destroy(&publisher->how.monitor);
}

static void look_for_subscribers(struct publisher *publisher)
{
    zsock_t *monitor = publisher->how.monitor;
    zsock_events(
        publisher->socket); /* This makes libzmq process subscriptions, which a send seldom does. */
    for (struct frames frames; monitor && frames_receive(monitor, &frames); frames_close(&frames)) {
        uint16_t event;
        memcpy(&event, frames_get(&frames, 0).data, sizeof(event));
        publisher->connections += event == ZMQ_EVENT_ACCEPTED ? 1 : -1;
    }
    publisher->no_subscribers = monitor && publisher->connections == 0;
}

static void *run(void *context)
{
    struct publisher *publisher = context;
    struct log_limit failures = {0};
    for (struct pub_batch *batches; (batches = await_batches(publisher));) {
        struct error err;
        if (atomic_exchange(&publisher->dropping, false) || !publisher->socket) {
            stop_counting(publisher);
            if (!socket_reopen_publisher(&publisher->socket, &publisher->how, &err))
                log_limited(&failures, clock_now(), "%s; still trying", err.message);
        }
        if (publisher->socket)
            look_for_subscribers(publisher);
        while (batches) {
            AUTO(pub_batch) batch = batches;
            batches = batch->next;
            send_batch(publisher, batch);
        }
    }
    return NULL;
}

static void publisher_free(struct publisher *publisher)
{
    stop_counting(publisher);
    zsock_destroy(&publisher->socket);
    arena_free(publisher->arena);
}

struct publisher *publisher_start(const struct listening *how, struct error *err)
{
    struct arena *arena = arena_new();
    struct publisher *publisher = ARENA_NEW(arena, struct publisher);
    *publisher = (struct publisher){.arena = arena,
                                    .how = {arena_strdup(arena, how->endpoint),
                                            arena_strdup(arena, how->secret_key), how->queue,
                                            how->thread, zsock_new(ZMQ_PAIR)},
                                    .lock = PTHREAD_MUTEX_INITIALIZER,
                                    .wake = PTHREAD_COND_INITIALIZER};
    publisher->socket = socket_listen(ZMQ_PUB, &publisher->how, err);
    if (publisher->socket) {
        int failure = pthread_create(&publisher->thread, NULL, run, publisher);
        if (!failure)
            return publisher;
        error_set(err, ERR_REFUSED, "cannot start publishing: %s", strerror(failure));
    }
    publisher_free(publisher);
    return NULL;
}

void publisher_drop_subscribers(struct publisher *publisher)
{
    publisher->dropping = true;
}

void publisher_stop(struct publisher *publisher)
{
    if (!publisher)
        return;
    pthread_mutex_lock(&publisher->lock);
    publisher->stopping = true;
    pthread_mutex_unlock(&publisher->lock);
    pthread_cond_signal(&publisher->wake);
    pthread_join(publisher->thread, NULL);
    publisher_free(publisher);
}

void publisher_send(struct publisher *publisher, struct pub_batch *batch)
{
    if (!batch)
        return;
    pthread_mutex_lock(&publisher->lock);
    bool room = publisher->waiting_bytes < MAX_WAITING_BYTES;
    if (room) {
        publisher->waiting_bytes += batch->bytes;
        DL_APPEND(publisher->waiting, batch);
    }
    pthread_mutex_unlock(&publisher->lock);
    pthread_cond_signal(&publisher->wake);
    if (!room)
        pub_batch_free(batch);
}

bool publisher_has_no_subscribers(const struct publisher *publisher)
{
    return publisher->no_subscribers;
}
