#include "broadcaster.h"

#include "base/log.h"
#include "wire/handshake.h"

#include <pthread.h>
#include <stdatomic.h>
#include <utlist.h>

#define MAX_WAITING_BYTES (64 * MIB)

struct broadcaster {
    pthread_t thread;
    zsock_t *socket; /* The thread's. NULL while it cannot be bound again. */
    struct arena *arena;
    struct listening how;
    int connections; /* As `how.monitor` tells. Only the first socket has one. */
    atomic_bool dropping, unheard;

    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct batch *waiting;
    size_t waiting_bytes;
    bool stopping;
};

/* NULL once it is to stop and nothing waits. */
static struct batch *await_batches(struct broadcaster *broadcaster)
{
    pthread_mutex_lock(&broadcaster->lock);
    while (!broadcaster->waiting && !broadcaster->stopping)
        pthread_cond_wait(&broadcaster->wake, &broadcaster->lock);
    struct batch *batches = TAKE(broadcaster->waiting);
    broadcaster->waiting_bytes = 0;
    pthread_mutex_unlock(&broadcaster->lock);
    return batches;
}

static void send_batch(struct broadcaster *broadcaster, const struct batch *batch)
{
    for (size_t i = 0; broadcaster->socket && i < batch->count; i++)
        socket_send(broadcaster->socket,
                    (struct bytes[]){batch->items[i].topic, batch->items[i].body}, 2);
}

static void stop_counting(struct broadcaster *broadcaster)
{
    if (broadcaster->socket)
        monitor_stop(zsock_resolve(broadcaster->socket));
    zsock_destroy(&broadcaster->how.monitor);
}

static void look_for_subscribers(struct broadcaster *broadcaster)
{
    zsock_t *monitor = broadcaster->how.monitor;
    zsock_events(
        broadcaster->socket); /* Takes in subscriptions, as a send does only now and then. */
    for (struct frames frames; monitor && frames_receive(monitor, &frames); frames_close(&frames)) {
        uint16_t event;
        memcpy(&event, frames_get(&frames, 0).data, sizeof(event));
        broadcaster->connections += event == ZMQ_EVENT_ACCEPTED ? 1 : -1;
    }
    broadcaster->unheard = monitor && broadcaster->connections == 0;
}

static void *run(void *context)
{
    struct broadcaster *broadcaster = context;
    struct log_limit failures = {0};
    for (struct batch *batches; (batches = await_batches(broadcaster));) {
        struct error err;
        if (atomic_exchange(&broadcaster->dropping, false) || !broadcaster->socket) {
            stop_counting(broadcaster);
            if (!socket_publish_anew(&broadcaster->socket, &broadcaster->how, &err))
                log_limited(&failures, clock_now(), "%s; still trying", err.message);
        }
        if (broadcaster->socket)
            look_for_subscribers(broadcaster);
        while (batches) {
            AUTO(batch) batch = batches;
            batches = batch->next;
            send_batch(broadcaster, batch);
        }
    }
    return NULL;
}

static void broadcaster_free(struct broadcaster *broadcaster)
{
    stop_counting(broadcaster);
    zsock_destroy(&broadcaster->socket);
    arena_free(broadcaster->arena);
}

struct broadcaster *broadcaster_start(const struct listening *how, struct error *err)
{
    struct arena *arena = arena_new();
    struct broadcaster *broadcaster = ARENA_NEW(arena, struct broadcaster);
    *broadcaster = (struct broadcaster){.arena = arena,
                                        .how = {arena_strdup(arena, how->endpoint),
                                                arena_strdup(arena, how->secret_key), how->queue,
                                                how->thread, zsock_new(ZMQ_PAIR)},
                                        .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .wake = PTHREAD_COND_INITIALIZER};
    broadcaster->socket = socket_listen(ZMQ_PUB, &broadcaster->how, err);
    if (broadcaster->socket) {
        int failure = pthread_create(&broadcaster->thread, NULL, run, broadcaster);
        if (!failure)
            return broadcaster;
        error_set(err, ERR_REFUSED, "cannot start publishing: %s", strerror(failure));
    }
    broadcaster_free(broadcaster);
    return NULL;
}

void broadcaster_drop_subscribers(struct broadcaster *broadcaster)
{
    broadcaster->dropping = true;
}

void broadcaster_stop(struct broadcaster *broadcaster)
{
    if (!broadcaster)
        return;
    pthread_mutex_lock(&broadcaster->lock);
    broadcaster->stopping = true;
    pthread_mutex_unlock(&broadcaster->lock);
    pthread_cond_signal(&broadcaster->wake);
    pthread_join(broadcaster->thread, NULL);
    broadcaster_free(broadcaster);
}

void broadcaster_send(struct broadcaster *broadcaster, struct batch *batch)
{
    if (!batch)
        return;
    pthread_mutex_lock(&broadcaster->lock);
    bool room = broadcaster->waiting_bytes < MAX_WAITING_BYTES;
    if (room) {
        broadcaster->waiting_bytes += batch->bytes;
        DL_APPEND(broadcaster->waiting, batch);
    }
    pthread_mutex_unlock(&broadcaster->lock);
    pthread_cond_signal(&broadcaster->wake);
    if (!room)
        batch_free(batch);
}

bool broadcaster_is_unheard(const struct broadcaster *broadcaster)
{
    return broadcaster->unheard;
}
