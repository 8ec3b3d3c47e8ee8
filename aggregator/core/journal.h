/* The stream. It notices how nodes differ from what subscribers were last told, and numbers each
 * such change. docs/stream.md has the promises. */
#pragma once
#include "core/batch.h"
#include "core/history.h"
#include "core/view.h"

struct journal;

/* `view` is borrowed, and must outlive it. */
struct journal *journal_new(struct view *view, uint64_t epoch, mono_ns now);
void journal_free(struct journal *journal); /* Accepts NULL. */

/* Publishes a change if the node has one. It is cheap if not. */
void journal_review(struct journal *journal, struct node *node, mono_ns now);

/* Publishes the latest load of a node that has just been reviewed. */
void journal_sample(struct journal *journal, const struct node *node, mono_ns now);

/* Call it before a node leaves the view. */
void journal_forget(struct journal *journal, struct node *node, mono_ns now);

/* Sends heartbeats, and goes round the nodes for changes that no report brings. */
void journal_tick(struct journal *journal, mono_ns now);

struct batch *journal_take_batch(struct journal *journal); /* NULL if there is nothing. */

uint64_t journal_epoch(const struct journal *journal);
uint64_t journal_revision(const struct journal *journal);
const struct history *journal_history(const struct journal *journal);
