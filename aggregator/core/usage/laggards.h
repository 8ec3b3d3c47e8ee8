/* Finds the GPUs that differ from the others of their job, whether it runs or has ended. */
#pragma once
#include "wire/message.h"

#define MAX_STRAGGLERS 16

/* One GPU of a job. A figure is 0 if it is unknown. */
struct runner {
    uint64_t team; /* Equal for the GPUs of one task that are of one model. */
    uint32_t node; /* These two are the caller's own. */
    uint16_t gpu;
    uint16_t clock_mhz, limit_watts;
    bool hot, idle;
};

struct laggard {
    const struct runner *runner;
    bool slow, limited, hot, idle; /* How it differs. */
    uint32_t n_others;
    uint16_t usual_clock_mhz, usual_limit_watts;
};

struct laggards {
    struct laggard *items;
    size_t count;
};

/* Gives at most one more than MAX_STRAGGLERS, in the order of the runners. */
struct laggards laggards_find(struct arena *arena, const struct runner *runners, size_t count);

/* Its message starts with "g01 GPU 5", or with the device's name if `index` is negative. */
Pb__Straggler *straggler_new(struct arena *arena, const char *id, int64_t index);

/* Appends to its message. The first cause that is not NULL stays. */
PRINTF_LIKE(4, 5)
void straggler_say(struct arena *arena, Pb__Straggler *straggler, const char *cause,
                   const char *format, ...);

/* Says how its clock compares. `verb` is "runs" or "ran". */
void straggler_say_slow(struct arena *arena, Pb__Straggler *straggler,
                        const struct laggard *laggard, const char *verb);

/* A reply that has as many as it may only says that there are more. */
void straggler_add(struct arena *arena, Pb__JobOutput *reply, Pb__Straggler *straggler);

/* Whether a finding with this code can slow a job. */
bool straggler_is_cause(const char *code);
