#include "core/journal.h"

#include "core/access.h"
#include "core/told.h"
#include "wire/stream.h"

#define SWEEP_PERIOD (200 * MILLISECOND)
#define REVIEWS_PER_TICK 100 /* After a poll of Slurm every node needs one. */

/* A node that was forgotten. If it returns, its next change must lead back to this one. */
struct tombstone {
    uint64_t revision;
    UT_hash_handle hh;
    char name[];
};

struct journal {
    struct view *view;
    struct history *history;
    struct arena *scratch;
    uint64_t epoch, revision;
    struct batch *batch;
    struct tombstone *tombstones;

    struct arena *heartbeat_arena;
    Pb__Heartbeat *heartbeat; /* The next one, as far as it is known. */
    mono_ns heartbeat_at, swept_at;
    size_t sweep_position;
};

static void start_heartbeat(struct journal *journal)
{
    arena_reset(journal->heartbeat_arena);
    journal->heartbeat = PB_NEW(journal->heartbeat_arena, heartbeat);
    PB_SET(journal->heartbeat, epoch, journal->epoch);
    PB_SET(journal->heartbeat, previous_revision, journal->revision);
}

struct journal *journal_new(struct view *view, uint64_t epoch, mono_ns now)
{
    struct journal *journal = xcalloc(1, sizeof(*journal));
    *journal = (struct journal){.view = view,
                                .history = history_new(now),
                                .scratch = arena_new(),
                                .epoch = epoch,
                                .heartbeat_arena = arena_new(),
                                .heartbeat_at = now,
                                .swept_at = now};
    start_heartbeat(journal);
    return journal;
}

void journal_free(struct journal *journal)
{
    if (!journal)
        return;
    struct node_list nodes = view_nodes_unsorted(journal->view);
    for (size_t i = 0; i < nodes.count; i++)
        told_free(TAKE(nodes.items[i]->told));
    struct tombstone *tombstone = journal->tombstones;
    HASH_CLEAR(hh, journal->tombstones);
    while (tombstone) {
        struct tombstone *next = tombstone->hh.next;
        free(tombstone);
        tombstone = next;
    }
    batch_free(journal->batch);
    history_free(journal->history);
    arena_free(journal->heartbeat_arena);
    arena_free(journal->scratch);
    free(journal);
}

static struct arena *batch_arena(struct journal *journal)
{
    if (!journal->batch) {
        struct arena *arena = arena_new();
        journal->batch = ARENA_NEW(arena, struct batch);
        journal->batch->arena = arena;
    }
    return journal->batch->arena;
}

/* `body` lives in the batch's arena. `node` may be NULL. */
static void publish(struct journal *journal, const char *prefix, const char *node,
                    struct bytes body)
{
    struct arena *arena = batch_arena(journal);
    struct publication item = {bytes_of(node ? topic_name(arena, prefix, node) : prefix), body};
    ARENA_APPEND(arena, journal->batch->items, journal->batch->count, item);
    journal->batch->bytes += item.topic.size + body.size;
}

static void publish_change(struct journal *journal, struct told *told, Pb__Change *change,
                           mono_ns now)
{
    PB_SET(change, epoch, journal->epoch);
    PB_SET(change, previous_revision, told->revision);
    PB_SET(change, revision, told->revision = ++journal->revision);
    for (size_t i = 0; i < change->n_events; i++) {
        PB_COPY(change->events[i], change, revision);
        history_add(journal->history, change->events[i], now);
    }
    publish(journal, TOPIC_CHANGE, change->node, message_pack(batch_arena(journal), &change->base));

    Pb__NodeRevision *entry = PB_NEW(journal->heartbeat_arena, node_revision);
    entry->node = arena_strdup(journal->heartbeat_arena, change->node);
    PB_COPY(entry, change, revision);
    PB_ADD(journal->heartbeat_arena, journal->heartbeat, changed, entry);
}

static struct told *start_telling(struct journal *journal, const struct node *node)
{
    struct told *told = xcalloc(1, sizeof(*told));
    struct tombstone *tombstone;
    HASH_FIND_STR(journal->tombstones, node->name, tombstone);
    if (tombstone) {
        told->revision = tombstone->revision;
        HASH_DEL(journal->tombstones, tombstone);
        free(tombstone);
    }
    return told;
}

void journal_review(struct journal *journal, struct node *node, mono_ns now)
{
    node->told = node->told ? node->told : start_telling(journal, node);
    struct standing standing = node_standing(node, view_policy(journal->view), now);
    struct glance *glance = &view_nodes_unsorted(journal->view).glances[node->position];
    glance->unreviewed = standing.rival != NULL;
    if (!told_may_be_behind(node->told, node, &standing))
        return;

    arena_reset(journal->scratch);
    struct query query = {.view = journal->view,
                          .arena = journal->scratch,
                          .now = now,
                          .hide_names = view_policy(journal->view)->hide_names};
    Pb__Change *change = told_update(node->told, &query, node);
    if (change)
        publish_change(journal, node->told, change, now);
    glance->told_stale = standing.stale;
    glance->told_findings = node->told->findings.size > 0;
}

void journal_forget(struct journal *journal, struct node *node, mono_ns now)
{
    if (!node->told)
        return;
    arena_reset(journal->scratch);
    publish_change(journal, node->told, told_farewell(node->told, journal->scratch, node), now);

    size_t length = strlen(node->name);
    struct tombstone *tombstone = xcalloc(1, sizeof(*tombstone) + length + 1);
    tombstone->revision = node->told->revision;
    memcpy(tombstone->name, node->name, length + 1);
    HASH_ADD_KEYPTR(hh, journal->tombstones, tombstone->name, length, tombstone);
    told_free(TAKE(node->told));
}

static struct bytes load_to_publish(struct journal *journal, const struct node *node)
{
    if (!view_policy(journal->view)->hide_names)
        return (struct bytes){node->load, node->load_size};
    arena_reset(journal->scratch);
    Pb__Load *load = node_unpack_load(node, journal->scratch);
    for (size_t i = 0; i < load->n_gpus; i++)
        load_hide_names(load->gpus[i]);
    return message_pack(journal->scratch, &load->base);
}

void journal_sample(struct journal *journal, const struct node *node, mono_ns now)
{
    Pb__Sample sample = PB__SAMPLE__INIT;
    sample.node = node->name;
    sample.ids = node->told->ids;
    sample.n_ids = node->told->n_rows;
    PB_SET(&sample, age_ms, (uint64_t)((now - node->sampled_at) / MILLISECOND));
    PB_COPY(&sample, node->inventory, simulated);
    publish(journal, TOPIC_SAMPLE, node->name,
            message_pack_with(batch_arena(journal), &sample.base, "load",
                              load_to_publish(journal, node)));
}

static void sweep(struct journal *journal, mono_ns now)
{
    struct node_list nodes = view_nodes_unsorted(journal->view);
    mono_ns elapsed =
        now - journal->swept_at < SWEEP_PERIOD ? now - journal->swept_at : SWEEP_PERIOD;
    size_t due = (size_t)((elapsed * (mono_ns)nodes.count + SWEEP_PERIOD - 1) / SWEEP_PERIOD);
    journal->swept_at = now;

    for (size_t reviews = 0; due && reviews < REVIEWS_PER_TICK; due--) {
        size_t position = journal->sweep_position < nodes.count ? journal->sweep_position : 0;
        journal->sweep_position = position + 1;
        if (glance_is_untold(&nodes.glances[position], view_policy(journal->view), now)) {
            journal_review(journal, nodes.items[position], now);
            reviews++;
        }
    }
}

void journal_tick(struct journal *journal, mono_ns now)
{
    sweep(journal, now);
    if (now < journal->heartbeat_at)
        return;
    PB_SET(journal->heartbeat, revision, journal->revision);
    publish(journal, TOPIC_HEARTBEAT, NULL,
            message_pack(batch_arena(journal), &journal->heartbeat->base));
    start_heartbeat(journal);
    journal->heartbeat_at = now + HEARTBEAT_INTERVAL;
}

struct batch *journal_take_batch(struct journal *journal)
{
    return TAKE(journal->batch);
}

uint64_t journal_epoch(const struct journal *journal)
{
    return journal->epoch;
}

uint64_t journal_revision(const struct journal *journal)
{
    return journal->revision;
}

const struct history *journal_history(const struct journal *journal)
{
    return journal->history;
}
