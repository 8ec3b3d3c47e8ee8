/* The requests that wait for GPUs: who is in the queue, and in which order. keep.h says which GPUs
 * each may take.
 *
 * The queue grants nothing. It holds back the reply to a waiter's request until the waiter's turn
 * has come, and the client then asks again. So a claim is only ever granted to a client that has
 * just been heard from, and by the same code as any other claim. */
#pragma once
#include "core/claims/service.h"

#define MAX_WAITERS 10000
#define MAX_WAITERS_OF_OWNER 2000
#define MAX_QUEUE_MIB 64
#define MOST_PASSES 8 /* A waiter that has been passed this often goes to the front. */

/* Copies `record`, and gives it a number if it has none. The waiter is absent until queue_expect.
 * Fails with ERR_REFUSED if the queue is full, or as gres_request_compile does. */
struct waiter *queue_add(struct claim_service *service, const Pb__StoredWaiter *record, mono_ns now,
                         struct error *err);
void queue_remove(struct claim_service *service, struct waiter *waiter);

/* Puts the waiter in the order, if it is not. Returns the batch that will store that, or 0. */
uint64_t queue_expect(struct claim_service *service, struct waiter *waiter, mono_ns now);

/* The waiter must be in the order. */
void queue_hold(struct queue *queue, struct waiter *waiter, mono_ns until);

/* Has the waiter's reply sent, if it is held. */
void queue_wake(struct queue *queue, struct waiter *waiter, mono_ns now);
struct waiter *queue_take_woken(struct queue *queue); /* NULL if there is none. */

void queue_note_gone(struct claim_service *service, struct waiter *waiter, mono_ns now);

/* Call it when what the owner holds has changed. */
void queue_note_holding(struct claim_service *service, struct owner *owner);

/* A later arrival has been granted GPUs that the waiter could have used. */
void queue_note_passed(struct claim_service *service, struct waiter *waiter);

/* Call it when a record that the order depends on has been replaced. */
void queue_start_over(struct queue *queue);

void queue_sort(struct queue *queue, mono_ns now);

/* `stalled` is the time for which the aggregator has not run since the last tick. */
void queue_tick(struct claim_service *service, mono_ns stalled, mono_ns now);

/* Reading from the store, and writing it anew. The first fails with ERR_INVALID. */
MUST_USE bool queue_restore(struct claim_service *service, const Pb__StoredWaiter *record,
                            mono_ns now, struct error *err);
void queue_restore_owner(struct claim_service *service, const char *name, uint64_t changed_at);
void queue_resume(struct claim_service *service, mono_ns now);
void queue_save_all(struct claim_service *service);

Pb__Waiter *queue_describe(const struct waiter *waiter, struct arena *arena, mono_ns now);
