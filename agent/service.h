/* The agent as a daemon: collects and publishes each interval until it is told to stop. */
#pragma once
#include "settings.h"

#define LONGEST_PAUSE (365 * DAY)

/* Takes over `settings`. `flags` are read again on SIGHUP. */
MUST_USE bool service_run(const struct flags *flags, struct settings *settings, struct error *err);
