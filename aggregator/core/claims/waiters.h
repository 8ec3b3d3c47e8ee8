/* The requests in the queue, by number and by key. queue.h changes them. */
#pragma once
#include "core/claims/owners.h"
#include "core/placement/request.h"

enum waiter_state {
    WAITER_HELD,     /* Its reply is held back until `due_at`. */
    WAITER_EXPECTED, /* Its client should ask again by `due_at`. */
    WAITER_ABSENT,   /* It is out of the order, but gets its place back if it asks by `due_at`. */
};

struct waiter {
    struct arena *arena;
    Pb__StoredWaiter *record;
    uint64_t number; /* The queue's count of events when it arrived. */
    const char *retry_key;
    struct owner *owner;
    struct gres_request gres;
    uint64_t request_hash; /* Equal for waiters of one owner that ask for the same. */
    mono_ns arrived_at;

    enum waiter_state state;
    mono_ns due_at;
    size_t position, told_position; /* From 1. */
    bool looked_for;                /* The GPUs that it could keep have been looked for. */
    bool too_few_nodes;   /* It asks for more nodes than could serve it, so it keeps no GPU. */
    const char *obstacle; /* Why no node could serve it even once its claims end, or NULL. */
    bool behind_own;      /* An earlier waiter of its owner waits for the room under the limit. */
    bool check_due;       /* It asks for several nodes, and one of them can serve it. */
    /* With `same`, the sorted hashes of the values that enough nodes have to serve it. Owned. */
    uint64_t *values;
    size_t n_values;
    size_t bytes; /* Of its arena and its values. */
    UT_hash_handle hh, hh_key;
};

/* Starts zeroed. */
struct queue {
    struct waiter *waiters, *by_key;
    struct waiter **order; /* Those that are not absent. queue_sort brings it up to date. */
    size_t count, capacity;
    size_t bytes; /* Of all the waiters. */
    bool unsorted;
    size_t first_moved; /* The first index in `order` that has changed since keep.c last looked. */
    uint64_t events;    /* Counts arrivals, and changes of what an owner holds. */
    mono_ns next_due_at;
    uint64_t *woken; /* The numbers of the waiters whose replies are to be sent. */
    size_t n_woken, woken_capacity;

    /* These belong to keep.c. */
    bool review_due, measuring, any_kept, any_check_due;
    mono_ns review_at, recount_at;
};

void queue_clear(struct queue *queue);

/* These give NULL if there is none. */
struct waiter *queue_find(const struct queue *queue, uint64_t number);
struct waiter *queue_find_by_key(const struct queue *queue, const char *maker, const char *key);
