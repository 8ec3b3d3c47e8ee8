/* The aggregator's event loop: moves bytes between the sockets and the core until told to stop. */
#pragma once
#include "settings.h"

/* Takes over `settings`. `flags` are read again on SIGHUP. */
MUST_USE bool server_run(const struct flags *flags, struct settings *settings, struct error *err);
