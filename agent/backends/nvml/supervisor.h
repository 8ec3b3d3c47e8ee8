/* Keeps the NVML helper process running under a deadline, and never waits long for it. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

#include <gpuroll_local.pb-c.h>

enum driver_state {
    DRIVER_STARTING, /* No answer yet, and none is overdue. */
    DRIVER_ANSWERING,
    DRIVER_HUNG, /* It missed its deadline or crashed, and has not proved itself since. */
};

struct helper_rules {
    const char *library;
    mono_ns interval, deadline;
    mono_ns start_deadline; /* For a first answer, if that is longer. */
};

/* What one poll brought. */
struct news {
    Pb__NvmlAnswer *answer; /* NULL if none has come. */
    mono_ns asked_at;       /* When that was asked for. */
    Pb__NvmlEvent **events; /* Its own, and any that came ahead of an answer. */
    size_t n_events;
};

struct supervisor;

struct supervisor *supervisor_new(void);
void supervisor_free(struct supervisor *supervisor); /* Stops the helper. */

/* Asks for an answer and gives it if it comes soon; a slow one is given by a later call. It lives
 * in `arena`. */
struct news supervisor_poll(struct supervisor *supervisor, const struct helper_rules *rules,
                            struct arena *arena, mono_ns now);

enum driver_state supervisor_state(const struct supervisor *supervisor);
const char *supervisor_trouble(const struct supervisor *supervisor); /* Why it is hung. */

/* Has the helper shut NVML down and exit; the next poll starts another. With `afresh`, the state
 * goes back to starting. False if the process is stuck in the driver, and so still holds it. */
bool supervisor_stop(struct supervisor *supervisor, bool afresh);
