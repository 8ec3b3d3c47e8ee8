/* The query socket: takes requests to the core, and parks replies that wait for a commit. */
#pragma once
#include "core/core.h"
#include "net/callers.h"
#include "net/flood_guard.h"

struct query_server;

/* `core`, `guard` and `callers` are borrowed. Fails with ERR_REFUSED. */
struct query_server *query_server_open(const struct listening *how, struct core *core,
                                       struct flood_guard *guard, struct callers *callers,
                                       struct error *err);
void query_server_close(struct query_server *queries); /* Accepts NULL. */

void *query_server_socket(const struct query_server *queries); /* For zmq_poll. */

/* Takes in what has arrived. Then it answers the renewals and releases, and one other request. */
void query_server_serve(struct query_server *queries);

/* Takes in what has arrived, and answers nothing. False if there may be more. */
bool query_server_empty_socket(struct query_server *queries);

/* Gives the requests that wait for a job's look-up another turn, and notes the waiters
 * whose clients have gone. */
void query_server_tick(struct query_server *queries);

/* Sends the replies that the core has held back, if they are due. */
void query_server_send_held(struct query_server *queries, mono_ns now);

/* Sends a packed reply that was held back, unless its client is not one of this server's. */
void query_server_send_packed(struct query_server *queries, uint64_t held_for, struct bytes reply);

/* Whether query_server_serve has work even if nothing more arrives. */
bool query_server_has_waiting(const struct query_server *queries);

bool query_server_has_parked(const struct query_server *queries);

/* Sends the replies that waited for this batch. Call it after core_finish_writes. */
void query_server_release(struct query_server *queries, uint64_t batch);

/* Tells each client whose reply waits for a batch to ask the leader. */
void query_server_refuse_parked(struct query_server *queries, mono_ns now);
