/* Follows a value from sample to sample. Zeroed structs are ready for use. */
#pragma once
#include "base/clock.h"

#define RISE_SLOTS 6

/* How much a counter has risen lately. */
struct rise {
    bool known;
    uint64_t last;
    int64_t slot; /* The number of the ten minutes that were counted last. */
    uint64_t sums[RISE_SLOTS];
};

/* Returns the rise of the past 50 to 60 minutes. A counter's first value and a fall add nothing. */
uint64_t rise_update(struct rise *rise, bool known, uint64_t value, mono_ns now);

/* How long something has been true, but for short breaks. */
struct spell {
    mono_ns began_at, seen_at; /* 0 between spells. */
};

/* Returns whether a spell is going on, and if so gives its length. */
bool spell_update(struct spell *spell, bool is_true, mono_ns now, uint64_t *length_ms);
