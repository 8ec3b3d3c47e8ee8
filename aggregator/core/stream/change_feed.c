#include "core/stream/change_feed.h"

#include "core/stream/events.h"
#include "core/stream/gpu_encode.h"
#include "core/stream/idle_jobs.h"
#include "core/stream/node_diff.h"
#include "core/stream/nodeless_findings.h"
#include "wire/stream.h"

#include <time.h>

#define SWEEP_PERIOD (200 * MILLISECOND)
#define REVIEWS_PER_TICK 100 /* After a poll of the scheduler every node needs one. */

/* A node that was forgotten. If it returns, its next change must lead back to this one. */
struct tombstone {
    uint64_t revision;
    UT_hash_handle hh;
    char name[];
};

struct change_feed {
    struct cluster *cluster;
    const struct alloc *alloc;
    struct event_ring *events;
    struct arena *scratch;
    uint64_t epoch, revision;
    struct pub_batch *batch;
    struct tombstone *tombstones;
    const char *author;
    uint64_t stored_batch;
    struct idle_jobs idle_jobs;
    struct nodeless_findings nodeless;
    int64_t unix_offset; /* Added to `now`, it gives the time of day in nanoseconds. */

    struct arena *heartbeat_arena;
    Pb__Heartbeat *heartbeat; /* The next one, as far as it is known. */
    mono_ns heartbeat_at, swept_at;
    size_t sweep_position;
};

static void start_heartbeat(struct change_feed *feed)
{
    arena_reset(feed->heartbeat_arena);
    feed->heartbeat = PB_NEW(feed->heartbeat_arena, heartbeat);
    PB_SET(feed->heartbeat, epoch, feed->epoch);
    PB_SET(feed->heartbeat, previous_revision, feed->revision);
}

struct change_feed *change_feed_new(const struct alloc *alloc, uint64_t epoch, mono_ns now)
{
    struct change_feed *feed = xcalloc(1, sizeof(*feed));
    *feed = (struct change_feed){.cluster = alloc->cluster,
                                 .alloc = alloc,
                                 .events = event_ring_new(now),
                                 .scratch = arena_new(),
                                 .epoch = epoch,
                                 .heartbeat_arena = arena_new(),
                                 .heartbeat_at = now,
                                 .swept_at = now};
    start_heartbeat(feed);
    return feed;
}

static void stop_publishing(struct node *node)
{
    if (node->published)
        actions_drop(&node->published->actions, UINT64_MAX);
    node_diff_free(TAKE(node->published));
}

void change_feed_free(struct change_feed *feed)
{
    if (!feed)
        return;
    struct node_list nodes = cluster_nodes_unsorted(feed->cluster);
    for (size_t i = 0; i < nodes.count; i++)
        stop_publishing(nodes.items[i]);
    struct tombstone *tombstone = feed->tombstones;
    HASH_CLEAR(hh, feed->tombstones);
    while (tombstone) {
        struct tombstone *next = tombstone->hh.next;
        free(tombstone);
        tombstone = next;
    }
    pub_batch_free(feed->batch);
    event_ring_free(feed->events);
    idle_jobs_clear(&feed->idle_jobs);
    arena_free(feed->nodeless.arena);
    arena_free(feed->heartbeat_arena);
    arena_free(feed->scratch);
    free(feed);
}

static struct arena *batch_arena(struct change_feed *feed)
{
    if (!feed->batch) {
        struct arena *arena = arena_new();
        feed->batch = ARENA_NEW(arena, struct pub_batch);
        feed->batch->arena = arena;
    }
    return feed->batch->arena;
}

/* `body` lives in the batch's arena. `node` may be NULL. */
static void publish(struct change_feed *feed, const char *prefix, const char *node,
                    struct bytes body)
{
    struct arena *arena = batch_arena(feed);
    struct publication item = {bytes_of(node ? topic_name(arena, prefix, node) : prefix), body};
    ARENA_APPEND(arena, feed->batch->items, feed->batch->count, item);
    feed->batch->bytes += item.topic.size + body.size;
}

void change_feed_set_time_of_day(struct change_feed *feed, uint64_t unix_ms, mono_ns now)
{
    feed->unix_offset = (int64_t)unix_ms * MILLISECOND - now;
}

/* Gives the events their time, which lives in `arena`, and keeps them for `events`. */
static void record_events(struct change_feed *feed, struct arena *arena, const Pb__Change *change,
                          mono_ns now)
{
    char text[32] = "";
    struct tm parts;
    if (change->n_events && gmtime_r(&(time_t){(now + feed->unix_offset) / SECOND}, &parts))
        strftime(text, sizeof(text), "%FT%TZ", &parts);
    char *stamp = arena_strdup(arena, text);
    for (size_t i = 0; i < change->n_events; i++) {
        change->events[i]->time = stamp;
        PB_COPY(change->events[i], change, revision);
        event_ring_add(feed->events, change->events[i], now);
    }
}

static void publish_change(struct change_feed *feed, struct published_node *published,
                           Pb__Change *change, mono_ns now)
{
    PB_SET(change, epoch, feed->epoch);
    PB_SET(change, previous_revision, published->revision);
    PB_SET(change, revision, published->revision = ++feed->revision);
    record_events(feed, feed->scratch, change, now);
    publish(feed, TOPIC_CHANGE, change->node, message_pack(batch_arena(feed), &change->base));

    Pb__NodeRevision *entry = PB_NEW(feed->heartbeat_arena, node_revision);
    entry->node = arena_strdup(feed->heartbeat_arena, change->node);
    PB_COPY(entry, change, revision);
    PB_ADD(feed->heartbeat_arena, feed->heartbeat, changed, entry);
}

static struct published_node *start_publishing(struct change_feed *feed, const struct node *node)
{
    struct published_node *published = xcalloc(1, sizeof(*published));
    struct tombstone *tombstone;
    HASH_FIND_STR(feed->tombstones, node->name, tombstone);
    if (tombstone) {
        published->revision = tombstone->revision;
        HASH_DEL(feed->tombstones, tombstone);
        free(tombstone);
    }
    return published;
}

/* Its arena lasts until the next call. */
static struct read_context start_reading(struct change_feed *feed, mono_ns now)
{
    arena_reset(feed->scratch);
    return (struct read_context){feed->cluster, feed->alloc, feed->scratch, now,
                                 .hide_names = cluster_policy(feed->cluster)->hide_names};
}

static void review_state(struct change_feed *feed, struct node *node, mono_ns now)
{
    struct node_status status = node_status(node, cluster_policy(feed->cluster), now);
    struct node_summary *summary = &cluster_nodes_unsorted(feed->cluster).summaries[node->position];
    bool delayed = status.stale && node_is_delayed(node, cluster_policy(feed->cluster), now);
    summary->unreviewed = status.rival || delayed;
    if (!node_diff_is_due(node->published, node, &status) && delayed == node->published->delayed)
        return;

    Pb__Change *change = node_diff_update(node->published, start_reading(feed, now), node);
    if (change) {
        actions_drop(&node->published->actions, feed->stored_batch);
        actions_attribute(&node->published->actions, feed->scratch, change);
        publish_change(feed, node->published, change, now);
    }
    summary->published_stale = status.stale;
    summary->published_findings = node->published->findings_hash;
}

void change_feed_review(struct change_feed *feed, struct node *node, mono_ns now)
{
    node->published = node->published ? node->published : start_publishing(feed, node);
    review_state(feed, node, now);
    if (!node->published->has_idle_job)
        return;
    Pb__Change *change = idle_jobs_review(&feed->idle_jobs, start_reading(feed, now), node);
    if (change)
        publish_change(feed, node->published, change, now);
}

void change_feed_review_urgent(struct change_feed *feed, mono_ns now)
{
    struct node_list urgent = cluster_take_urgent(feed->cluster);
    for (size_t i = 0; i < urgent.count; i++)
        change_feed_review(feed, urgent.items[i], now);
}

void change_feed_review_claims(struct change_feed *feed, struct claim_changes changes, mono_ns now)
{
    struct node_list nodes = {0};
    for (size_t i = 0; i < changes.count; i++) {
        struct node *node = cluster_find(feed->cluster, changes.items[i].node);
        if (!node)
            continue;
        /* The first review of a node from the store publishes nothing. */
        if (!node->published)
            change_feed_review(feed, node, now);
        struct holder_changes *own = &node->published->claims;
        if (!own->count)
            ARENA_APPEND(changes.arena, nodes.items, nodes.count, node);
        ARENA_APPEND(changes.arena, own->items, own->count,
                     holder_change_of_claim(node, &changes.items[i]));
    }
    for (size_t i = 0; i < nodes.count; i++)
        change_feed_review(feed, nodes.items[i], now);
}

void change_feed_set_author(struct change_feed *feed, const char *by)
{
    feed->author = cluster_policy(feed->cluster)->hide_names ? NULL : by;
}

void change_feed_note_action(struct change_feed *feed, const char *node, struct action action)
{
    const struct node *found = cluster_find(feed->cluster, node);
    if (!found || !found->published)
        return;
    action.by = feed->author;
    actions_drop(&found->published->actions, feed->stored_batch);
    actions_add(&found->published->actions, action);
}

void change_feed_note_stored(struct change_feed *feed, uint64_t batch)
{
    feed->stored_batch = batch;
}

void change_feed_forget(struct change_feed *feed, struct node *node, mono_ns now)
{
    if (!node->published)
        return;
    arena_reset(feed->scratch);
    Pb__Change *change = node_diff_forgotten(node->published, feed->scratch, node);
    if (feed->author)
        events_set_author(feed->scratch, change->events[0], feed->author);
    publish_change(feed, node->published, change, now);

    size_t length = strlen(node->name);
    struct tombstone *tombstone = xcalloc(1, sizeof(*tombstone) + length + 1);
    tombstone->revision = node->published->revision;
    memcpy(tombstone->name, node->name, length + 1);
    HASH_ADD_KEYPTR(hh, feed->tombstones, tombstone->name, length, tombstone);
    stop_publishing(node);
}

static struct bytes load_to_publish(struct change_feed *feed, const struct node *node)
{
    bool hide_names = cluster_policy(feed->cluster)->hide_names;
    if (!hide_names && !node->allocation.job_aliases.count && !node->facts.runs_pods)
        return (struct bytes){node->load, node->load_size};
    arena_reset(feed->scratch);
    Pb__Load *load = node_unpack_load(node, feed->scratch);
    for (size_t i = 0; i < load->n_gpus; i++) {
        gpu_encode_name_jobs(load->gpus[i], node);
        if (hide_names)
            gpu_encode_hide_names(load->gpus[i], NULL);
    }
    return message_pack(feed->scratch, &load->base);
}

void change_feed_sample(struct change_feed *feed, const struct node *node, mono_ns now)
{
    Pb__Sample sample = PB__SAMPLE__INIT;
    sample.node = node->name;
    sample.ids = node->published->ids;
    sample.n_ids = node->published->n_gpus;
    PB_SET(&sample, age_ms, (uint64_t)((now - node->sampled_at) / MILLISECOND));
    PB_COPY(&sample, node->inventory, simulated);
    publish(
        feed, TOPIC_SAMPLE, node->name,
        message_pack_with(batch_arena(feed), &sample.base, "load", load_to_publish(feed, node)));
}

static void sweep(struct change_feed *feed, mono_ns now)
{
    struct node_list nodes = cluster_nodes_unsorted(feed->cluster);
    mono_ns elapsed = now - feed->swept_at < SWEEP_PERIOD ? now - feed->swept_at : SWEEP_PERIOD;
    size_t due = (size_t)((elapsed * (mono_ns)nodes.count + SWEEP_PERIOD - 1) / SWEEP_PERIOD);
    feed->swept_at = now;

    for (size_t reviews = 0; due && reviews < REVIEWS_PER_TICK; due--) {
        size_t position = feed->sweep_position < nodes.count ? feed->sweep_position : 0;
        feed->sweep_position = position + 1;
        if (node_summary_is_unpublished(&nodes.summaries[position], cluster_policy(feed->cluster),
                                        now)) {
            change_feed_review(feed, nodes.items[position], now);
            reviews++;
        }
    }
}

bool change_feed_heartbeat_is_due(const struct change_feed *feed, mono_ns now)
{
    return now >= feed->heartbeat_at;
}

void change_feed_set_authority(struct change_feed *feed, bool authority)
{
    PB_SET(feed->heartbeat, authority, authority);
}

void change_feed_set_nodeless_findings(struct change_feed *feed, const Pb__ProblemsReply *found,
                                       mono_ns now)
{
    const Pb__Change *change =
        nodeless_findings_take(&feed->nodeless, feed->heartbeat_arena, found);
    record_events(feed, feed->heartbeat_arena, change, now);
    PB_BORROW(feed->heartbeat, change, events);
}

void change_feed_tick(struct change_feed *feed, mono_ns now)
{
    sweep(feed, now);
    idle_jobs_tick(&feed->idle_jobs, feed->alloc, now);
    if (!change_feed_heartbeat_is_due(feed, now))
        return;
    feed->heartbeat->aggregator = (char *)cluster_policy(feed->cluster)->name;
    PB_SET(feed->heartbeat, revision, feed->revision);
    if (feed->nodeless.found)
        PB_BORROW(feed->heartbeat, feed->nodeless.found, findings);
    publish(feed, TOPIC_HEARTBEAT, NULL, message_pack(batch_arena(feed), &feed->heartbeat->base));
    start_heartbeat(feed);
    feed->heartbeat_at = now + HEARTBEAT_INTERVAL;
}

struct pub_batch *change_feed_take_batch(struct change_feed *feed)
{
    return TAKE(feed->batch);
}

uint64_t change_feed_epoch(const struct change_feed *feed)
{
    return feed->epoch;
}

uint64_t change_feed_revision(const struct change_feed *feed)
{
    return feed->revision;
}

const struct event_ring *change_feed_events(const struct change_feed *feed)
{
    return feed->events;
}
