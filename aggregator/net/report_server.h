/* The report socket: takes reports to the core, and asks agents for inventories that it lacks. */
#pragma once
#include "core/core.h"
#include "net/callers.h"
#include "net/flood_guard.h"

struct report_server;

/* `core`, `guard` and `callers` are borrowed. Fails with ERR_REFUSED. */
struct report_server *report_server_open(const struct listening *how, struct core *core,
                                         struct flood_guard *guard, struct callers *callers,
                                         struct error *err);
void report_server_close(struct report_server *reports); /* Accepts NULL. */

/* Takes reports for about this long, or for longer while it is behind. True if more may wait. */
bool report_server_take(struct report_server *reports, mono_ns duration);

/* Moves all that libzmq holds into the inbox. False if that lasts past `until`. */
bool report_server_empty_socket(struct report_server *reports, mono_ns until);

void report_server_tick(struct report_server *reports, mono_ns now, mono_ns next_tick_at);

/* For the policy's `backlog`, as of the last tick. */
mono_ns report_server_backlog(const struct report_server *reports);
