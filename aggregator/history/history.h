/* The history's threads. One writes the core's batches in order, and passes their questions on. One
 * answers those about a job, and one the costly rest, so that a report delays no job. Callers take
 * turns at each. The loop only ever waits for a lock that guards a few pointers. */
#pragma once
#include "core/core.h"
#include "history/options.h"

struct history;

/* Starts the core's recording too, unless the history is off. A file that cannot be used is a
 * finding, and no reason to fail. */
struct history *history_start(const char *state_dir, const struct history_options *options,
                              struct core *core, struct error *err);

/* Stores all that the core has. Accepts NULL. */
void history_stop(struct history *history);

/* It becomes readable when a question is done, and is -1 if the history is off. */
int history_fd(const struct history *history);
void history_clear_fd(const struct history *history);

/* The first is for each tick, and the second for each turn of the loop. */
void history_tick(struct history *history);
void history_work(struct history *history, mono_ns now);
