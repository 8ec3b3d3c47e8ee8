/* Signal handling and resource limits for long-running programs. */
#pragma once
#include "base/error.h"

enum daemon_signal {
    DAEMON_NO_SIGNAL,
    DAEMON_RELOAD, /* SIGHUP */
    DAEMON_STOP,   /* SIGTERM or SIGINT */
};

/* Returns a descriptor that is readable when a signal is waiting, or -1. Call it before any thread
 * starts, so that every thread has the signals blocked. */
int daemon_open_signals(struct error *err);

/* Does not block. After DAEMON_STOP the program has ten seconds to exit. If it hangs, it is ended
 * with a message and EXIT_NO_ANSWER, because a further SIGTERM or Ctrl-C would be blocked. */
enum daemon_signal daemon_read_signal(int fd);

/* Logs how a reload went, and tells the `reload` that asked for it. `err` is read only if it
 * failed. */
void daemon_log_reload(bool reloaded, const struct error *err);

/* Raises the limit on open descriptors as far as allowed, and returns it. */
uint64_t daemon_raise_descriptor_limit(void);
