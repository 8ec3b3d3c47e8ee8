/* Tells whoever connects to the agent's health socket whether the node is fit for work. It has a
 * thread of its own, so it answers even while a driver blocks the agent's loop. */
#pragma once
#include "collector.h"

#define HEALTH_SOCKET "health.sock"

struct health_server;

/* `patience` is how long the first reading may take. */
struct health_server *health_server_start(const char *state_dir, mono_ns patience,
                                          struct error *err);
void health_server_stop(struct health_server *server); /* Accepts NULL. */

/* Sets the answer. If no update follows by `expires_at`, the node counts as unfit. */
void health_server_update(struct health_server *server, const char *node,
                          struct collection collection, mono_ns expires_at);
