/* How the HTTP threads query the core, which only the loop may touch. Packed Requests wait in a
 * queue, and the loop answers them one at a time between its other work. */
#pragma once
#include "wire/message.h"

/* Rows to ask for at once, so that no answer holds the loop up. */
#define BRIDGE_PAGE_ROWS 200

struct bridge;
struct core;

struct bridge *bridge_new(struct error *err);
void bridge_free(struct bridge *bridge); /* Accepts NULL. No thread may still be asking. */

/* For the loop. The descriptor is readable while a request waits. */
int bridge_fd(const struct bridge *bridge);
void bridge_answer(struct bridge *bridge, struct core *core);
void bridge_close(struct bridge *bridge); /* Fails every request, waiting or yet to come. */

/* For other threads; it blocks. The reply lives in `arena`. Fails with the error that the core
 * gave, or with ERR_TIMEOUT if the loop is stuck or has stopped. */
const Pb__Reply *bridge_ask(struct bridge *bridge, struct arena *arena, const Pb__Request *request,
                            struct error *err);

/* The same, for a query such as "status" with none of its fields set. */
const Pb__Reply *bridge_ask_plain(struct bridge *bridge, struct arena *arena, const char *query,
                                  struct error *err);
