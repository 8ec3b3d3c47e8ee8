#include "core/core.h"

#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/alloc/job_cache.h"
#include "core/alloc/twins.h"
#include "core/claims/authority.h"
#include "core/claims/expiry.h"
#include "core/claims/keep.h"
#include "core/claims/queue.h"
#include "core/claims/recovery.h"
#include "core/claims/replica.h"
#include "core/claims/silence_store.h"
#include "core/cluster/known_nodes.h"
#include "core/findings/degraded.h"
#include "core/findings/fault_recorder.h"
#include "core/parts.h"
#include "core/query/authz.h"
#include "core/query/dispatch.h"
#include "core/query/forget.h"
#include "core/query/problems.h"
#include "core/query/queue.h"
#include "core/query/table.h"
#include "core/stream/drain_findings.h"
#include "core/usage/recent_load.h"
#include "wire/decode.h"

#include <inttypes.h>

#define UPDATES_PER_CALL 16 /* A third of a millisecond, for which queries wait. */
/* Looking for nodes without an agent reads them all, so a larger cluster does it less often. */
#define NODELESS_PERIOD_PER_NODE (MILLISECOND / 4)

static void take_holder_record(const struct holder_record *record)
{
    recent_load_take_record(record);
    recorder_take_holder_record(record);
}

struct core *core_new(const struct policy *policy, uint64_t epoch, mono_ns now)
{
    struct core *core = xcalloc(1, sizeof(*core));
    alloc_init(&core->alloc, policy, take_holder_record);
    claim_service_init(&core->claims, &core->alloc, epoch, now);
    core->cluster = core->alloc.cluster;
    cluster_set_epoch(core->cluster, policy->elected ? 0 : epoch);
    core->feed = change_feed_new(&core->alloc, epoch, now);
    core->scratch = arena_new();
    core->started_at = now;
    core->publish_samples = true;
    return core;
}

void core_free(struct core *core)
{
    if (!core)
        return;
    change_feed_free(core->feed);
    alloc_clear(&core->alloc);
    past_clear(&core->past);
    claim_service_clear(&core->claims);
    fleet_clear(&core->fleet);
    large_nodes_clear(&core->large_nodes);
    arena_free(core->renames.arena);
    arena_free(core->scratch);
    free(core);
}

void core_set_policy(struct core *core, const struct policy *policy, mono_ns now)
{
    alloc_set_policy(&core->alloc, policy);

    /* A node that has been renamed is dropped, and comes back under its new name. */
    arena_reset(core->scratch);
    struct node_list all = cluster_nodes_unsorted(core->cluster), renamed = {0};
    for (size_t i = 0; i < all.count; i++)
        if (node_rename_note(&core->renames, core->cluster, all.items[i]->name,
                             all.items[i]->inventory->node))
            ARENA_APPEND(core->scratch, renamed.items, renamed.count, all.items[i]);
    forget_nodes(&core->claims, core->feed, renamed, now);
    node_rename_apply(&core->renames, &core->claims);
    keep_start_over(&core->claims);
    change_feed_review_urgent(core->feed, now);
}

void core_set_time_of_day(struct core *core, uint64_t unix_ms, mono_ns now)
{
    change_feed_set_time_of_day(core->feed, unix_ms, now);
}

static void prepare_heartbeat(struct core *core, mono_ns now)
{
    change_feed_set_authority(core->feed, authority_grants_now(&core->claims, now));
    if (now < core->nodeless_due_at)
        return;
    arena_reset(core->scratch);
    const struct query query = {.cluster = core->cluster,
                                .alloc = &core->alloc,
                                .claims = &core->claims,
                                .past = &core->past,
                                .now = now,
                                .arena = core->scratch};
    size_t unreported;
    change_feed_set_nodeless_findings(core->feed, problems_of_no_node(&query, &unreported), now);
    core->nodeless_due_at =
        now + (mono_ns)(core_count_nodes(core) + unreported) * NODELESS_PERIOD_PER_NODE;
}

void core_tick(struct core *core, mono_ns now)
{
    cluster_tick(core->cluster, now);
    replica_review(&core->claims, now);
    if (claim_service_leads(&core->claims, now)) {
        expiry_tick(&core->claims, now);
        recovery_tick(&core->claims, now);
    }
    keep_review(&core->claims, now);
    silence_store_tick(&core->claims, now);
    fleet_tick(&core->fleet, core->cluster, now);
    gone_nodes_tick(&core->gone_nodes, &core->claims, core->feed, now);
    change_feed_review_urgent(core->feed, now);
    if (change_feed_heartbeat_is_due(core->feed, now))
        prepare_heartbeat(core, now);
    change_feed_tick(core->feed, now);
}

struct counters *core_counters(struct core *core)
{
    return &core->counters;
}

size_t core_count_nodes(const struct core *core)
{
    return cluster_nodes_unsorted(core->cluster).count;
}

static void store_node(struct core *core, struct node *node)
{
    if (!node->stored) {
        Pb__StoredNode record = known_nodes_record(node);
        write_queue_put(core->claims.local_writes, node->name, &STORED(NODE, node, &record));
        node->stored = true;
    }
}

static bool take_load(struct core *core, const struct report *report, mono_ns queued_for,
                      mono_ns now, struct error *err)
{
    struct node *node;
    if (!cluster_take_load(core->cluster, report, now, queued_for, &node, err))
        return false;
    if (!node)
        return true;
    if (!node->stored)
        node_rename_follow_cards(&core->claims, node);
    recorder_take_load(&core->past.recorder, node, report->load);
    degraded_take_load(core->cluster, node, report->load, core->scratch);
    twins_take_load(&core->alloc, node);
    if (claim_service_leads(&core->claims, now))
        expiry_take_load(&core->claims, node, now);
    keep_take_load(&core->claims, node, now);
    struct read_context context = {core->cluster, &core->alloc, core->scratch, .now = now};
    fault_recorder_take_load(&core->past.recorder, context, node, report->load);
    store_node(core, node);
    change_feed_review(core->feed, node, now);
    if (core->publish_samples)
        change_feed_sample(core->feed, node, now);
    return true;
}

static bool take_report(struct core *core, const struct incoming_report *incoming, mono_ns now,
                        struct error *err)
{
    const struct peer *sender = incoming->sender;
    struct report report;
    if (incoming->n_frames != 2)
        return FAIL(err, ERR_INVALID, "it has %zu frames instead of two", incoming->n_frames);
    if (!report_decode(core->scratch, incoming->frames[0], incoming->frames[1], &report, err))
        return false;
    bool has_role = sender->role == ROLE_AGENT || sender->role == ROLE_ADMIN;
    if (!has_role || !authz_may_report(core->cluster, sender, report.node)) {
        core->refused_incarnation =
            report.load ? report.load->incarnation : report.inventory->incarnation;
        return FAIL(err, ERR_INVALID, "%s may not %s %s", authz_describe(core->scratch, sender),
                    has_role ? "speak for" : "report as", report.node);
    }
    if (!large_nodes_admit(&core->large_nodes, core->cluster, &report, now, err))
        return false;
    return report.inventory
               ? cluster_take_inventory(core->cluster, &report, incoming->address, now, err)
               : take_load(core, &report, incoming->queued_for, now, err);
}

bool core_ingest(struct core *core, const struct incoming_report *incoming, mono_ns now,
                 struct error *err)
{
    arena_reset(core->scratch);
    bool taken = take_report(core, incoming, now, err);
    core->counters.reports_received++;
    core->counters.reports_rejected += !taken;
    return taken;
}

char *core_take_unmatched(struct core *core, struct arena *arena)
{
    return cluster_take_unmatched(core->cluster, arena);
}

/* Aggregators that share a store are one authority to the agents, since they never act at once. */
static bool is_authority(const struct core *core)
{
    const struct policy *policy = cluster_policy(core->cluster);
    return policy->elected ? cluster_epoch(core->cluster) != 0 : policy->authority;
}

char *core_role_topic(const struct core *core, struct arena *arena)
{
    return arena_printf(arena, "%s%" PRIu64 "/%s/",
                        is_authority(core) ? TOPIC_AUTHORITY : TOPIC_STANDBY,
                        cluster_epoch(core->cluster), cluster_policy(core->cluster)->name);
}

char *core_alive_topic(const struct core *core, struct arena *arena, mono_ns *interval)
{
    struct node_list nodes = cluster_nodes_unsorted(core->cluster);
    /* It goes to every agent, so the rate is kept to a hundred agents a second. */
    *interval = (mono_ns)(1 + nodes.count / 100) * SECOND;
    for (size_t i = 0; is_authority(core) && i < nodes.count; i++)
        if (nodes.items[i]->authorities_hash)
            return arena_printf(arena, TOPIC_ALIVE "%" PRIu64 "/%" PRId64 "/",
                                cluster_epoch(core->cluster), (int64_t)(*interval / MILLISECOND));
    return NULL;
}

uint64_t core_take_refused_agent(struct core *core)
{
    uint64_t incarnation = core->refused_incarnation;
    core->refused_incarnation = 0;
    return incarnation;
}

struct answer core_answer(struct core *core, struct arena *arena, struct bytes request,
                          const struct peer *caller, mono_ns now)
{
    struct query query = {.cluster = core->cluster,
                          .alloc = &core->alloc,
                          .claims = &core->claims,
                          .feed = core->feed,
                          .counters = &core->counters,
                          .past = &core->past,
                          .started_at = core->started_at,
                          .now = now,
                          .arena = arena,
                          .caller = caller};
    replica_review(&core->claims, now);
    keep_review(&core->claims, now);
    struct answer answer = dispatch_request(query, request);
    keep_review(&core->claims, now);
    change_feed_review_urgent(core->feed, now);
    return answer;
}

uint64_t core_take_held_reply(struct core *core, struct arena *arena, Pb__Reply **reply,
                              mono_ns now)
{
    struct waiter *waiter = queue_take_woken(&core->claims.queue);
    if (waiter)
        *reply = query_reply_to_waiter(arena, waiter, now);
    return waiter ? waiter->number : 0;
}

void core_note_waiter_gone(struct core *core, uint64_t held_for, mono_ns now)
{
    past_note_waiter_gone(&core->past, held_for);
    struct waiter *waiter = queue_find(&core->claims.queue, held_for);
    if (waiter && waiter->state == WAITER_HELD)
        queue_note_gone(&core->claims, waiter, now);
    keep_review(&core->claims, now);
}

struct strings core_http_queries(struct arena *arena)
{
    return query_table_http_names(arena);
}

struct pub_batch *core_take_batch(struct core *core)
{
    return change_feed_take_batch(core->feed);
}

void core_publish_samples(struct core *core, bool wanted)
{
    core->publish_samples = wanted;
}

void core_update_allocation(struct core *core, struct alloc_update update)
{
    alloc_take_update(&core->alloc, update);
}

bool core_continue_update(struct core *core, mono_ns now)
{
    struct node *node = NULL;
    for (size_t i = 0; i < UPDATES_PER_CALL && (node = alloc_update_next(&core->alloc)); i++) {
        store_node(core, node);
        change_feed_review(core->feed, node, now);
    }
    /* That a scheduler lists a node must be stored even if it is silent, whatever updated it. */
    struct node_list nodes = cluster_nodes_unsorted(core->cluster);
    for (size_t i = 0; !node && i < nodes.count; i++)
        store_node(core, nodes.items[i]);
    return node != NULL;
}

void core_note_failed_drain(struct core *core, const struct drain_action *action)
{
    alloc_note_failed_drain(&core->alloc, action);
}

const char *core_start_job_lookup(struct core *core, mono_ns now)
{
    return job_cache_start(core->alloc.jobs, now);
}

void core_finish_job_lookup(struct core *core, struct job_lookup *lookup, mono_ns now)
{
    job_cache_finish(core->alloc.jobs, lookup, now);
}

struct drain_plan core_plan_drains(struct core *core, struct arena *arena,
                                   const struct drain_rules *rules, struct drain_history *history,
                                   mono_ns repeat_after, mono_ns now)
{
    if (!claim_service_leads(&core->claims, now)) {
        history->next_node = 0;
        return (struct drain_plan){0};
    }
    return alloc_plan_drains(&core->alloc, arena, rules, drain_findings_find, history, repeat_after,
                             now);
}
