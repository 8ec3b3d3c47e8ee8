/* The writes that wait to be committed. They leave in batches, one at a time, each all or nothing.
 * A failed batch is tried again with the next, so nothing is ever stored without all that came
 * before it. */
#pragma once
#include "core/claims/write.h"

#include <gpuroll_store.pb-c.h>

/* Starts zeroed. Batches are numbered from 1. */
struct write_queue {
    struct write *waiting, *in_flight;
    uint64_t started; /* The number of the last batch taken. */
};

/* STORED(FENCE, fence, 7) is a Stored with that member. */
#define STORED(CASE, member, value)                                                                \
    ((Pb__Stored){PROTOBUF_C_MESSAGE_INIT(&pb__stored__descriptor),                                \
                  .value_case = PB__STORED__VALUE_##CASE, .member = (value)})

void write_queue_clear(struct write_queue *writes);

/* Both return the number of the batch that it will be in. */
uint64_t write_queue_put(struct write_queue *writes, const char *name, const Pb__Stored *value);
uint64_t write_queue_delete(struct write_queue *writes, Pb__Stored__ValueCase kind,
                            const char *name);

/* Drops the write to this key, if one is waiting. */
void write_queue_cancel(struct write_queue *writes, const char *key);

/* The next batch, or NULL if there is none or one is in flight. It does
 * not change before write_queue_finish, so another thread may read it. */
const struct write *write_queue_start(struct write_queue *writes);
void write_queue_finish(struct write_queue *writes, bool committed);
