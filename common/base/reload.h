/* `reload PID`: a SIGHUP whose sender learns whether the daemon took the new settings.
 *
 * The sender listens on an abstract Unix socket, and puts that socket's number in the signal. The
 * daemon connects to it and writes its verdict. So the right to signal is all that a sender needs.
 */
#pragma once
#include "base/flags.h"

/* The words in `flags` are "reload" and the PID. Fails with ERR_INVALID and the daemon's own words
 * if it keeps its old settings. */
MUST_USE bool reload_request(const struct flags *flags, struct error *err);

/* `asker` is the signal's value. `refusal` is NULL if the settings were taken. Does not block. */
void reload_answer(int asker, const struct error *refusal);
