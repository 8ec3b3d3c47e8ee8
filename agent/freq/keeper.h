/* Clocks in the running agent: who may ask, the workers that do the work, and the watch for clocks
 * whose holder has died. Nothing here waits. */
#pragma once
#include "control.h"
#include "settings.h"

struct keeper;

struct keeper *keeper_new(struct sysroot *root, const struct settings *settings);
void keeper_free(struct keeper *keeper); /* Accepts NULL. Workers are left to finish. */

/* Hands the request, and the caller's connection, to a worker. */
MUST_USE bool keeper_start(struct keeper *keeper, const struct settings *settings,
                           struct collection latest, const struct caller *caller,
                           Pb__FreqOrder *request, struct error *err);

/* Returns when to call it next. */
mono_ns keeper_tend(struct keeper *keeper, const struct settings *settings,
                    struct collection latest, mono_ns now);
