/* The thread that owns the PUB socket, so that no subscriber can cost the loop any time. */
#pragma once
#include "core/batch.h"
#include "wire/socket.h"

struct broadcaster;

/* Fails with ERR_REFUSED. */
struct broadcaster *broadcaster_start(const struct listening *how, struct error *err);
void broadcaster_stop(struct broadcaster *broadcaster); /* Accepts NULL. */

/* Takes over `batch`, which may be NULL. Never blocks: if the thread is far behind, the batch is
 * dropped, which subscribers see as a gap. */
void broadcaster_send(struct broadcaster *broadcaster, struct batch *batch);

/* Has every subscriber connect again, and so show its key, before anything more is sent. */
void broadcaster_drop_subscribers(struct broadcaster *broadcaster);

/* Whether nobody was connected at the last batch, which is at most a heartbeat ago. */
bool broadcaster_is_unheard(const struct broadcaster *broadcaster);
