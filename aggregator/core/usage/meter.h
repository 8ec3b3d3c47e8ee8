/* Adds up one holder's samples on one GPU, until the recorder takes them as a record.
 *
 * A scheduler's job may have ended up to a poll before that is known. So its samples are only
 * pending until a poll shows that it still ran, and those that came after its end are dropped. */
#pragma once
#include "core/cluster/node.h"
#include "core/usage/records.h"

/* A scheduler counts in whole seconds, so by its count a job may end before a poll that lists it.
 */
#define METER_POLL_MARGIN (1500 * MILLISECOND)

/* One report of one GPU. Times here are milliseconds on the monotonic clock. */
struct meter_sample {
    const Pb__GpuLoad *load;
    int64_t time_ms;
    int64_t span_ms;   /* Since the report before, or 0 if there was a gap. */
    double watts;      /* The card's, or a slice's equal part of that. Negative if unknown. */
    mono_ns polled_at; /* When its scheduler last listed its jobs, or 0 if it has none. */
};

/* It counts from `from_ms`, or from the holder's start if that is later. `offset_ms` is what the
 * wall clock is ahead of the monotonic one. It dates all the meter's records, so that they follow
 * one another whatever the wall clock does later. Free it with free(). */
struct meter *meter_new(const struct holder *holder, int64_t from_ms, int64_t offset_ms);
int64_t meter_offset_ms(const struct meter *meter);

bool meter_knows_load(const struct holder *holder, const Pb__GpuLoad *load);
void meter_take_sample(const struct gpu *gpu, const struct holder *holder,
                       const struct meter_sample *sample);

/* For a node that is silent: the holder is known to have held its GPU until then. */
void meter_hold_until(struct meter *meter, int64_t time_ms);

/* When it was last known to hold its GPU, and when it started. */
int64_t meter_confirmed_ms(const struct meter *meter);
int64_t meter_started_ms(const struct meter *meter);

void meter_end(const struct gpu *gpu, const struct holder *holder, int64_t end_ms);

/* Moves what is confirmed into the record's times and sums. False if there is nothing new to tell.
 */
bool meter_take_record(const struct gpu *gpu, const struct holder *holder, struct use_record *out);

/* What no record has had yet. Accepts NULL. */
struct mean_load meter_unrecorded(const struct meter *meter);
