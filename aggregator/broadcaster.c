#include "broadcaster.h"

#include "wire/socket.h"

#include <pthread.h>
#include <utlist.h>

#define MAX_WAITING_BYTES (64 * MIB)

struct broadcaster {
    pthread_t thread;
    zsock_t *socket; /* The thread's. */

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

static void *run(void *context)
{
    struct broadcaster *broadcaster = context;
    for (struct batch *batches; (batches = await_batches(broadcaster));) {
        /* Takes in new subscriptions, which a send does only now and then. */
        zsock_events(broadcaster->socket);
        while (batches) {
            AUTO(batch) batch = batches;
            batches = batch->next;
            for (size_t i = 0; i < batch->count; i++)
                socket_send(broadcaster->socket,
                            (struct bytes[]){batch->items[i].topic, batch->items[i].body}, 2);
        }
    }
    return NULL;
}

struct broadcaster *broadcaster_start(const char *endpoint, int queue, struct error *err)
{
    struct broadcaster *broadcaster = xcalloc(1, sizeof(*broadcaster));
    *broadcaster = (struct broadcaster){.socket = socket_publish(endpoint, queue, err),
                                        .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .wake = PTHREAD_COND_INITIALIZER};
    if (broadcaster->socket) {
        int failure = pthread_create(&broadcaster->thread, NULL, run, broadcaster);
        if (!failure)
            return broadcaster;
        error_set(err, ERR_REFUSED, "cannot start publishing: %s", strerror(failure));
    }
    zsock_destroy(&broadcaster->socket);
    free(broadcaster);
    return NULL;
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
    zsock_destroy(&broadcaster->socket);
    free(broadcaster);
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
