#include "net/fair_queue.h"

#include "base/units.h"

#include <uthash.h>
#include <utlist.h>

#define MAX_CONNECTION_BYTES (2 * MIB)
#define MAX_BYTES (32 * MIB)

/* One connection's requests. It has a turn if it has any. */
struct backlog {
    struct waiting_request *requests;
    size_t bytes;
    mono_ns spent; /* On the scale of the queue's `share`. */
    struct backlog *prev, *next;
    UT_hash_handle hh;
    uint8_t routing_id[];
};

static size_t size_of(struct waiting_request *request)
{
    size_t size = sizeof(*request);
    for (size_t i = 0; i < request->frames.count && i < ARRAY_LEN(request->frames.parts); i++)
        size += frames_get(&request->frames, i).size;
    return size;
}

void waiting_request_free(struct waiting_request *request)
{
    frames_close(&request->frames);
    free(request);
}

/* Time that a connection did not use is not saved up. */
static void give_turn(struct fair_queue *queue, struct backlog *backlog)
{
    backlog->spent = backlog->spent > queue->share ? backlog->spent : queue->share;
    struct backlog *before = queue->turns ? queue->turns->prev : NULL;
    while (before && before->spent > backlog->spent)
        before = before == queue->turns ? NULL : before->prev;
    DL_APPEND_ELEM(queue->turns, before, backlog);
    queue->n_turns++;
}

bool fair_queue_add(struct fair_queue *queue, struct waiting_request *request)
{
    struct bytes id = frames_get(&request->frames, 0);
    size_t size = size_of(request);
    struct backlog *backlog;
    HASH_FIND(hh, queue->by_connection, id.data, id.size, backlog);
    bool assured =
        (!backlog || !backlog->requests) && size <= sizeof(*request) + FAIR_QUEUE_SMALL_BYTES;
    if ((!assured && queue->bytes + size > MAX_BYTES) ||
        (backlog && backlog->bytes + size > MAX_CONNECTION_BYTES))
        return false;

    if (!backlog) {
        backlog = xcalloc(1, sizeof(*backlog) + id.size);
        memcpy(backlog->routing_id, id.data, id.size);
        HASH_ADD_KEYPTR(hh, queue->by_connection, backlog->routing_id, id.size, backlog);
    }
    if (!backlog->requests)
        give_turn(queue, backlog);
    DL_APPEND(backlog->requests, request);
    backlog->bytes += size;
    queue->bytes += size;
    return true;
}

struct waiting_request *fair_queue_take(struct fair_queue *queue)
{
    struct backlog *backlog = queue->turns;
    if (!backlog)
        return NULL;
    struct waiting_request *request = backlog->requests;
    size_t size = size_of(request);
    DL_DELETE(backlog->requests, request);
    backlog->bytes -= size;
    queue->bytes -= size;

    DL_DELETE(queue->turns, backlog);
    queue->n_turns--;
    queue->served = backlog;
    return request;
}

void fair_queue_charge(struct fair_queue *queue, mono_ns cost)
{
    struct backlog *backlog = TAKE(queue->served);
    queue->share += cost / (mono_ns)(queue->n_turns + 1);
    backlog->spent += cost;
    if (backlog->requests)
        give_turn(queue, backlog);
}

void fair_queue_tidy(struct fair_queue *queue)
{
    struct backlog *idle = NULL;
    for (struct backlog *backlog = queue->by_connection, *next; backlog && queue->by_connection;
         backlog = next) {
        next = backlog->hh.next;
        if (!backlog->requests && (!queue->turns || backlog->spent <= queue->share)) {
            HASH_DEL(queue->by_connection, backlog);
            LL_PREPEND(idle, backlog);
        }
    }
    for (struct backlog *next; idle; idle = next) {
        next = idle->next;
        free(idle);
    }
}

void fair_queue_clear(struct fair_queue *queue)
{
    for (struct waiting_request *request; (request = fair_queue_take(queue));) {
        waiting_request_free(request);
        fair_queue_charge(queue, 0);
    }
    fair_queue_tidy(queue);
}
