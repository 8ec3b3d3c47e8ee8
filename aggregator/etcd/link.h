/* What the loop and the two threads that talk to etcd share. The vote thread keeps up the election,
 * and never waits for a long request. The record thread follows the records or, once this
 * aggregator leads, commits them. */
#pragma once
#include "etcd/election.h"

#include <pthread.h>

/* From the record thread to the loop, or a batch to commit the other way. */
struct parcel {
    enum parcel_kind {
        PARCEL_WHOLE_COPY,
        PARCEL_CHANGES,
        PARCEL_LEAD, /* The copy now has all that earlier leaders have committed. */
        PARCEL_BATCH,
        PARCEL_COMMITTED, /* This and the next answer a batch. */
        PARCEL_REFUSED,
        PARCEL_TERM_OVER,
    } kind;
    struct store_records records;  /* Its arena holds the parcel too. */
    uint64_t revision, generation; /* Of a copy or of changes. */
    uint64_t lease, term;          /* Of any other. */
    struct parcel *prev, *next;
};

struct parcel *parcel_new(enum parcel_kind kind);
void parcel_free(struct parcel *parcel); /* Accepts NULL. */

/* Each member is written by one thread only, and read by copying the whole. */
struct link_state {
    /* The vote thread's. */
    struct roll_call roll;
    mono_ns asked_at, leads_until;
    uint64_t lease;
    size_t member;
    uint64_t breaks; /* Counts what could have made a watch miss something. */
    struct store_fault member_faults[MAX_ETCD_MEMBERS], standing, full, not_compacted, split;

    /* The record thread's. */
    struct store_fault records;
    struct term_log log; /* As of its last commit. */

    /* The loop's. */
    mono_ns loop_seen_at;
    uint64_t ended_lease; /* It will not act under this one again. */
    uint64_t copies_asked_for;
    bool unfit; /* It cannot read the records, so it should not lead. */
};

/* A copy is of use only while this stays the same. */
static inline uint64_t link_generation(const struct link_state *state)
{
    return state->breaks + state->copies_asked_for;
}

struct link {
    struct etcd_options options;
    const char *name;
    int stop_fd;                     /* Readable for good once the threads are to end. */
    int loop_fd, vote_fd, record_fd; /* Each wakes that thread. */

    pthread_mutex_t lock; /* For the rest. */
    struct link_state state;
    struct parcel *for_loop, *batch;
};

struct link_state link_read(struct link *link);

/* LINK_SET(link, member, value) sets a member of the state. */
#define LINK_SET(link, member, ...)                                                                \
    do {                                                                                           \
        pthread_mutex_lock(&(link)->lock);                                                         \
        (link)->state.member = __VA_ARGS__;                                                        \
        pthread_mutex_unlock(&(link)->lock);                                                       \
    } while (0)

void link_send_to_loop(struct link *link, struct parcel *parcel);

/* Sleeps until the time is up or `wake_fd` is written to. False once the threads are to end. */
bool link_pause(struct link *link, int wake_fd, mono_ns duration);

/* Both take the link. */
void *vote_thread_run(void *context);
void *record_thread_run(void *context);
