/* Keeps what libzmq holds for all connections together within a budget, and limits how many
 * connections one caller has. No option of libzmq can do that: a full queue lets a peer abort it,
 * and nothing bounds subscriptions or a message that is never finished.
 *
 * Whenever the process has grown, it surveys the connections, a few at a time. Then it cuts those
 * that are most to blame. ipc:// is not covered. */
#pragma once
#include "net/flood_guard.h"

struct budgets;

/* `guard` is borrowed. */
struct budgets *budgets_new(struct flood_guard *guard, uint64_t descriptor_limit);
void budgets_free(struct budgets *budgets); /* Accepts NULL. */

/* The count that a service gives to socket_send_counted. It outlives every message. */
atomic_size_t *budgets_unread(enum service service);

/* Starts a survey if one is due. Also warns when descriptors run short. */
void budgets_tick(struct budgets *budgets, mono_ns now);

enum survey_state {
    SURVEY_IDLE,
    SURVEY_GOING,  /* Call again without sleeping. */
    SURVEY_EXCESS, /* Empty the sockets' queues, and then call budgets_enforce. */
};

/* Looks at a few more connections. `nodes` is how many the cluster has. */
enum survey_state budgets_survey(struct budgets *budgets, size_t nodes);

/* Whether emptying the queues has taken too long, or let the process grow too far. */
bool budgets_cannot_wait(const struct budgets *budgets, mono_ns now);
void budgets_enforce(struct budgets *budgets, size_t nodes, mono_ns now);
