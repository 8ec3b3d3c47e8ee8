/* The only door to the aggregator's logic. Like all of core/, it has no socket, clock or file: it
 * is given bytes and `now`, so a test can run it from a seed. Only one thread may use a core.
 *
 * The headers below hold the plain data that crosses the door, and the pure functions that the
 * history's threads sum it up with. Code outside core/ includes this
 * file and no other. */
#pragma once
#include "auth/keyring.h"
#include "core/alloc/drain.h"
#include "core/alloc/job_lookup.h"
#include "core/alloc/update.h"
#include "core/claims/leadership.h"
#include "core/claims/write.h"
#include "core/cluster/policy.h"
#include "core/query/answer.h"
#include "core/stream/pub_batch.h"
#include "core/usage/job_summary.h"
#include "core/usage/laggards.h"
#include "core/usage/report.h"
#include "core/usage/series.h"
#include "core/usage/simulated_past.h"

struct core;

/* `policy` is borrowed, here and below, until it is replaced. `epoch` must be random. */
struct core *core_new(const struct policy *policy, uint64_t epoch, mono_ns now);
void core_free(struct core *core); /* Accepts NULL. */
DEFINE_AUTO(core)

void core_set_policy(struct core *core, const struct policy *policy, mono_ns now);

/* For the times of events. Call it often, so that they follow a clock that has been set. */
void core_set_time_of_day(struct core *core, uint64_t unix_ms, mono_ns now);

/* Does a bounded part of the work that time brings. Call it every few milliseconds. */
void core_tick(struct core *core, mono_ns now);

/* The caller adds what it turns away before it reaches the core. */
struct counters *core_counters(struct core *core);

size_t core_count_nodes(const struct core *core);

/* Reports */

struct incoming_report {
    const struct bytes *frames; /* Read only if there are two. */
    size_t n_frames;
    const struct peer *sender;
    const char *address; /* The sender's. Only an inventory needs it. */
    mono_ns queued_for;  /* The longest that it can have waited in our own queue. */
};

/* A bad report is counted, changes nothing, and fails with ERR_INVALID. */
MUST_USE bool core_ingest(struct core *core, const struct incoming_report *incoming, mono_ns now,
                          struct error *err);

/* The latest node whose load came without its inventory since the last call, or NULL. */
char *core_take_unmatched(struct core *core, struct arena *arena);

/* The topic that tells agents which aggregator this is, and whether it is set to be the authority.
 */
char *core_role_topic(const struct core *core, struct arena *arena);

/* The topic that shows agents that the authority is alive, or NULL if none needs that. `interval`
 * becomes the time until it is next due. */
char *core_alive_topic(const struct core *core, struct arena *arena, mono_ns *interval);

/* The incarnation of the latest agent that was refused since the last call, or 0. */
uint64_t core_take_refused_agent(struct core *core);

/* Queries */

/* `request` is a packed Request. The reply lives in `arena`. */
struct answer core_answer(struct core *core, struct arena *arena, struct bytes request,
                          const struct peer *caller, mono_ns now);

/* The next reply that was held back and is now due, with its `held_for`. 0 if there is none. */
uint64_t core_take_held_reply(struct core *core, struct arena *arena, Pb__Reply **reply,
                              mono_ns now);

/* The client whose reply is held back under this number has gone. */
void core_note_waiter_gone(struct core *core, uint64_t held_for, mono_ns now);

/* The names of the queries that HTTP serves. Any thread may call it. */
struct strings core_http_queries(struct arena *arena);

/* The stream */

/* What there is to publish since the last call, or NULL. The caller frees it. */
struct pub_batch *core_take_batch(struct core *core);

/* Samples are published at first. Turn them off while nobody subscribes. */
void core_publish_samples(struct core *core, bool wanted);

/* Schedulers */

/* The second function applies the update to a few nodes, and returns whether more are left. Until
 * its turn, a node shows the update before, and the allocation's age is that one's. */
void core_update_allocation(struct core *core, struct alloc_update update);
bool core_continue_update(struct core *core, mono_ns now);

/* The id of the next job that a query wants looked up, or NULL. The second function must follow,
 * and takes over the result. */
const char *core_start_job_lookup(struct core *core, mono_ns now);
void core_finish_job_lookup(struct core *core, struct job_lookup *lookup, mono_ns now);

/* Call it once an update is applied, and again until the history's `next_node` is 0. An action is
 * not repeated for a node within `repeat_after`. */
struct drain_plan core_plan_drains(struct core *core, struct arena *arena,
                                   const struct drain_rules *rules, struct drain_history *history,
                                   mono_ns repeat_after, mono_ns now);

/* Takes an action that has failed, with the cause as its `reason`. */
void core_note_failed_drain(struct core *core, const struct drain_action *action);

/* The history */

/* Until the first of these, nothing is recorded, and questions about the past are refused. `step`
 * is that of the series. The second leaves a last batch to be taken. */
void core_start_history(struct core *core, mono_ns step, bool invents_past, wall_ms time_of_day,
                        mono_ns now);
void core_stop_history(struct core *core, mono_ns now);

/* Call it as often as core_tick. */
void core_tick_history(struct core *core, const struct history_health *health, wall_ms time_of_day,
                       mono_ns now);

/* The next batch, or NULL if none is due. The caller frees its arena, and must see to it that each
 * of its questions gets done. */
struct history_batch *core_take_history_batch(struct core *core, mono_ns now);

/* Like core_take_held_reply, for a question that is done or overdue. The packed reply is valid
 * until the next call. */
uint64_t core_take_history_reply(struct core *core, struct arena *arena, struct bytes *reply,
                                 mono_ns now);

/* The local store. If the aggregator is elected, this has only the known nodes. */

/* Whether the key is that of a claim, of something disabled, or of a silence. */
bool core_is_promise(const char *key);

/* Takes one stored value. Give it all of them before anything else, and then call core_restored.
 * Fails with ERR_INVALID. */
MUST_USE bool core_restore(struct core *core, const char *key, struct bytes value, mono_ns now,
                           struct error *err);

/* `mark` is the last that was noted, or zeroed. `unix_ms` is the time of day. */
void core_restored(struct core *core, struct store_mark mark, uint64_t unix_ms, mono_ns now);

/* What to note beside the store once all that is queued has been committed. */
struct store_mark core_store_mark(struct core *core, mono_ns now);

/* For a store that has vanished. The next batch holds everything, including any batch in flight. */
void core_rewrite_store(struct core *core, mono_ns now);

/* For a stored value that cannot be read. If it is only a known node, which its agent will report
 * again, it is deleted and the result is true. Otherwise the aggregator must not start. */
MUST_USE bool core_discard_stored(struct core *core, const char *key);

/* The next batch to commit, or NULL if there is none or one is in flight. It does not change before
 * core_finish_writes, so another thread may read it. */
const struct write *core_start_writes(struct core *core);

/* Ends that batch, and returns the number that replies wait for, or 0 if none can. Unless `failure`
 * is NULL, the claims in it are undone. */
uint64_t core_finish_writes(struct core *core, const char *failure, mono_ns now);

/* Why the last batch with claims failed, or NULL. */
const char *core_store_failure(const struct core *core);

/* The shared store. See claims/replica.h. */

/* These are like core_start_writes and core_finish_writes, and only for the leader. */
const struct write *core_start_shared_writes(struct core *core);
uint64_t core_finish_shared_writes(struct core *core, const char *failure, mono_ns now);

void core_set_leadership(struct core *core, const struct leadership *leadership, mono_ns now);
MUST_USE bool core_take_records(struct core *core, struct store_records records, bool whole,
                                mono_ns now, struct error *err);
void core_lead(struct core *core, uint64_t unix_ms, mono_ns now);

/* It drops the shared store's batch in flight. Each reply that waits for one is to be replaced by
 * that of the second function. */
void core_step_down(struct core *core, mono_ns now);
Pb__Reply *core_refuse_as_follower(const struct core *core, struct arena *arena, mono_ns now);

/* Until when it may drain or cordon, as things stand. INT64_MAX unless it is elected. */
mono_ns core_acts_until(const struct core *core);
