/* The loads that wait while the aggregator is behind. It keeps the newest from each node, in the
 * place of the one that it replaces, so nodes take turns however often they report.
 *
 * A load replaces only one from its own connection. So no peer can suppress another's reports, and
 * two machines with one name are still both heard. */
#pragma once
#include "base/clock.h"
#include "wire/socket.h"

struct inbox;

struct inbox *inbox_new(void);
void inbox_free(struct inbox *inbox); /* Accepts NULL. */

/* `frames` are a topic and a load. It may move them, and the caller still closes them. Returns
 * false if a load was dropped: the one that it replaces, or this one for want of room. */
bool inbox_add(struct inbox *inbox, struct frames *frames, mono_ns arrived_after, mono_ns now);

/* False if it is empty. After true, call frames_close. */
MUST_USE bool inbox_take(struct inbox *inbox, struct frames *out, mono_ns *arrived_after);

/* Since when some node may have been waiting for its turn, or INT64_MAX if none has. */
mono_ns inbox_waiting_since(const struct inbox *inbox);
