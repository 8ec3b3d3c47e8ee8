/* Carries drains or cordons from the loop to the thread that talks to the scheduler, and those that
 * fail back again. No call blocks. */
#pragma once
#include "core/core.h"

struct drain_queue;

/* `cordon` chooses the words for the log. Fails with ERR_REFUSED. */
struct drain_queue *drain_queue_new(bool cordon, struct error *err);
void drain_queue_free(struct drain_queue *queue); /* Accepts NULL. End the thread first. */

/* For the loop. A failed action has the cause as its `reason`. */
void drain_queue_put(struct drain_queue *queue, const struct drain_action *action);
bool drain_queue_take_failure(struct drain_queue *queue, struct drain_action *out);
void drain_queue_allow_until(struct drain_queue *queue, mono_ns until); /* At first, never. */

/* For the thread. The descriptor is readable while an action waits. */
int drain_queue_fd(const struct drain_queue *queue);
bool drain_queue_take(struct drain_queue *queue, struct drain_action *out);

/* Call it just before each change to a node, since another aggregator may have taken over. */
MUST_USE bool drain_queue_may_act(const struct drain_queue *queue, struct error *err);

/* Logs the outcome. `failure` is NULL if the action was carried out. */
void drain_queue_finish(struct drain_queue *queue, struct drain_action action,
                        const struct error *failure);
