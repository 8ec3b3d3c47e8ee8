/* What backends remember from one sample to the next: running counters, by name. One that is not
 * read for a few rounds is forgotten. */
#pragma once
#include "base/clock.h"

enum counter_kind {
    /* A fall means a reset. Calling that idle would draw work to a GPU we know nothing about. */
    COUNTER_RESETS,
    /* It can step back briefly, and counts again only past the highest value seen. */
    COUNTER_WAVERS,
};

struct step {
    bool known; /* False at the first reading, and after a reset. */
    uint64_t increase;
    mono_ns elapsed;
};

struct counters;

struct counters *counters_new(void);
void counters_free(struct counters *counters);

void counters_start_round(struct counters *counters, mono_ns now);

/* Takes a reading, at most once a round for each name. */
struct step counter_step(struct counters *counters, const char *name, enum counter_kind kind,
                         uint64_t value);

/* Its last reading, if it has been read lately. `value` may be NULL. */
bool counter_recall(const struct counters *counters, const char *name, uint64_t *value);

/* The increase for each nanosecond. The step must be known. */
static inline double step_rate(struct step step)
{
    return (double)step.increase / (double)step.elapsed;
}
