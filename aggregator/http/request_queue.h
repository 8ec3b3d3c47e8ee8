/* How the HTTP threads query the core, which only the loop may touch. Packed Requests wait in a
 * queue, and the loop answers them one at a time between its other work. */
#pragma once
#include "wire/message.h"

/* How many GPUs to ask for at once, so that no answer holds the loop for long. */
#define REQUEST_QUEUE_PAGE_ROWS 200

struct request_queue;
struct core;

struct request_queue *request_queue_new(struct error *err);

/* Accepts NULL. No thread may still be asking. */
void request_queue_free(struct request_queue *queue);

/* For the loop. The descriptor is readable while a request waits. */
int request_queue_fd(const struct request_queue *queue);
void request_queue_answer(struct request_queue *queue, struct core *core);

/* Takes a packed reply that the core held back, unless its request is none of this queue's. */
void request_queue_send_held(struct request_queue *queue, uint64_t held_for, struct bytes reply);

/* Fails every request that is waiting, and every later one. */
void request_queue_close(struct request_queue *queue);

/* For other threads; it blocks. The reply lives in `arena`. Fails with the error that the core
 * gave, or with ERR_TIMEOUT if the loop is stuck or has stopped. With `show_names` the reply has
 * names even if the site hides them. */
const Pb__Reply *request_queue_ask(struct request_queue *queue, struct arena *arena,
                                   const Pb__Request *request, bool show_names, struct error *err);

/* The same, for a query such as "status" with none of its fields set, and without names. */
const Pb__Reply *request_queue_ask_plain(struct request_queue *queue, struct arena *arena,
                                         const char *query, struct error *err);
