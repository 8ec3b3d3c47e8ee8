/* How long each GPU and each process has been idle. */
#pragma once
#include "backends/backend.h"

/* When each device and process was last seen working. */
struct activity {
    struct arena *arena;
    struct idle_device *items;
    size_t count;
    struct idle_process *processes; /* In order of pid. */
    size_t n_processes;
};

/* Sets idle_ms for each GPU and process whose load is known. If the load is unknown for several
 * samples, the idle time starts again from zero. */
void activity_update(struct activity *activity, struct sample *sample);
