/* The stream. It finds how nodes differ from what subscribers were last sent, and gives each such
 * change a revision. docs/stream.md says what subscribers can rely on. */
#pragma once
#include "core/alloc/source.h"
#include "core/claims/service.h"
#include "core/stream/actions.h"
#include "core/stream/event_ring.h"
#include "core/stream/pub_batch.h"

struct change_feed;

/* `alloc` and its cluster are borrowed, and must outlive the feed. */
struct change_feed *change_feed_new(const struct alloc *alloc, uint64_t epoch, mono_ns now);
void change_feed_free(struct change_feed *feed); /* Accepts NULL. */

void change_feed_set_time_of_day(struct change_feed *feed, uint64_t unix_ms, mono_ns now);

/* Publishes a change if the node has one. It is cheap if not. */
void change_feed_review(struct change_feed *feed, struct node *node, mono_ns now);

/* Reviews the nodes that cluster_update_urgently has changed. */
void change_feed_review_urgent(struct change_feed *feed, mono_ns now);

/* Reviews the nodes on which claims have begun or ended. Call it before any other review. */
void change_feed_review_claims(struct change_feed *feed, struct claim_changes changes, mono_ns now);

/* Publishes the latest load of a node that has just been reviewed. */
void change_feed_sample(struct change_feed *feed, const struct node *node, mono_ns now);

/* Says whose request is being answered, or NULL for nobody's. `by` is borrowed. */
void change_feed_set_author(struct change_feed *feed, const char *by);

/* Notes that the author has asked for this, so that its events can say so. */
void change_feed_note_action(struct change_feed *feed, const char *node, struct action action);

/* Call it once a batch is stored and its changes are published. */
void change_feed_note_stored(struct change_feed *feed, uint64_t batch);

/* Call it before a node leaves the cluster. */
void change_feed_forget(struct change_feed *feed, struct node *node, mono_ns now);

/* Whether the next tick sends a heartbeat, and what that is to say of this aggregator. */
bool change_feed_heartbeat_is_due(const struct change_feed *feed, mono_ns now);
void change_feed_set_authority(struct change_feed *feed, bool authority);

/* Later heartbeats repeat these. Call it only when one is due, and at most once for each. */
void change_feed_set_nodeless_findings(struct change_feed *feed, const Pb__ProblemsReply *found,
                                       mono_ns now);

/* Sends heartbeats, and goes round the nodes for changes that no report brings. */
void change_feed_tick(struct change_feed *feed, mono_ns now);

struct pub_batch *change_feed_take_batch(struct change_feed *feed); /* NULL if there is nothing. */

uint64_t change_feed_epoch(const struct change_feed *feed);
uint64_t change_feed_revision(const struct change_feed *feed);
const struct event_ring *change_feed_events(const struct change_feed *feed);
