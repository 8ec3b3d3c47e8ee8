#include "core/claims/waiters.h"

#include "core/claims/table.h"

void queue_clear(struct queue *queue)
{
    struct waiter *waiter = queue->waiters;
    HASH_CLEAR(hh_key, queue->by_key);
    HASH_CLEAR(hh, queue->waiters);
    for (struct waiter *next; waiter; waiter = next) {
        next = waiter->hh.next;
        free(waiter->values);
        arena_free(waiter->arena);
    }
    free(queue->order);
    free(queue->woken);
}

struct waiter *queue_find(const struct queue *queue, uint64_t number)
{
    struct waiter *waiter;
    HASH_FIND(hh, queue->waiters, &number, sizeof(number), waiter);
    return waiter;
}

struct waiter *queue_find_by_key(const struct queue *queue, const char *maker, const char *key)
{
    AUTO(arena) arena = arena_new();
    const char *text = claim_retry_key(arena, maker, key);
    struct waiter *waiter;
    HASH_FIND(hh_key, queue->by_key, text, strlen(text), waiter);
    return waiter;
}
