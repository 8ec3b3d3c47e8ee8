#include "lib/stream_sync.h"

#include "base/text.h"
#include "lib/lean.h"
#include "wire/decode.h"
#include "wire/stream.h"

void stream_sync_clear(struct stream_sync *stream_sync)
{
    free(TAKE(stream_sync->aggregator));
    stream_sync->findings = NULL;
    arena_free(TAKE(stream_sync->findings_arena));
    mirror_free(TAKE(stream_sync->shown));
    mirror_free(TAKE(stream_sync->next));
    free(TAKE(stream_sync->page_token));
}

void stream_sync_rejoin(struct stream_sync *stream_sync, const char *cause)
{
    stream_sync->stage = STREAM_SYNC_JOINING;
    stream_sync->live = false;
    stream_sync->cause = stream_sync->shown ? cause : NULL;
    mirror_free(TAKE(stream_sync->next));
    free(TAKE(stream_sync->page_token));
}

static void start_snapshot(struct stream_sync *stream_sync)
{
    stream_sync->next = mirror_new(stream_sync->wanted, stream_sync->lean);
    stream_sync->stage = STREAM_SYNC_FETCHING;
    stream_sync->requests++;
}

static void start_over(struct stream_sync *stream_sync, enum mirror_verdict verdict)
{
    stream_sync_rejoin(stream_sync, verdict == MIRROR_RESTART ? "the aggregator has restarted"
                                                              : "some changes were missed");
    start_snapshot(stream_sync);
}

struct bytes stream_sync_request(const struct stream_sync *stream_sync, struct arena *arena)
{
    Pb__Request *request = PB_NEW(arena, request);
    request->query_case = PB__REQUEST__QUERY_SNAPSHOT;
    request->snapshot = PB_NEW(arena, snapshot_request);
    request->snapshot->nodes = (char *)stream_sync->nodes;
    request->snapshot->labels = (char *)stream_sync->labels;
    request->snapshot->page_token = stream_sync->page_token;
    return message_pack(arena, &request->base);
}

Pb__Update *stream_sync_update(const struct stream_sync *stream_sync, struct arena *arena,
                               Pb__UpdateKind kind)
{
    Pb__Update *update = PB_NEW(arena, update);
    PB_SET(update, kind, kind);
    if (stream_sync->shown) {
        PB_SET(update, epoch, mirror_epoch(stream_sync->shown));
        PB_SET(update, revision, mirror_revision(stream_sync->shown));
    }
    return update;
}

static Pb__Update *show_if_exact(struct stream_sync *stream_sync, struct arena *arena)
{
    if (!mirror_is_exact(stream_sync->next))
        return NULL;
    mirror_free(stream_sync->shown);
    stream_sync->shown = TAKE(stream_sync->next);
    stream_sync->live = true;
    stream_sync->moves++;

    Pb__Update *update =
        stream_sync_update(stream_sync, arena, PB__UPDATE_KIND__UPDATE_KIND_SNAPSHOT);
    update->cause = (char *)stream_sync->cause;
    update->aggregator = stream_sync->aggregator;
    PB_COPY(update, stream_sync, authority);
    for (size_t n = 0; n < mirror_count(stream_sync->shown); n++) {
        const Pb__NodeState *node = mirror_node(stream_sync->shown, n);
        for (size_t i = 0; i < node->n_gpus; i++)
            PB_ADD(arena, update, gpus, node->gpus[i]);
        for (size_t i = 0; i < node->n_findings; i++)
            PB_ADD(arena, update, findings, node->findings[i]);
    }
    return update;
}

Pb__Update *stream_sync_take_page(struct stream_sync *stream_sync, struct arena *arena,
                                  const Pb__SnapshotReply *page)
{
    enum mirror_verdict verdict = mirror_take_page(stream_sync->next, page);
    if (verdict != MIRROR_APPLIED) {
        start_over(stream_sync, verdict);
        return NULL;
    }
    free(TAKE(stream_sync->page_token));
    if (page->next_page_token) {
        stream_sync->page_token = xstrdup(page->next_page_token);
        stream_sync->requests++;
        return NULL;
    }
    stream_sync->stage = STREAM_SYNC_FOLLOWING;
    return show_if_exact(stream_sync, arena);
}

static Pb__Update *describe_change(const struct stream_sync *stream_sync, struct arena *arena,
                                   const Pb__Change *change)
{
    Pb__Update *update =
        stream_sync_update(stream_sync, arena, PB__UPDATE_KIND__UPDATE_KIND_CHANGE);
    PB_COPY(update, change, revision);
    update->node = change->node;
    PB_BORROW(update, change, gpus);
    PB_BORROW(update, change, removed);
    PB_BORROW(update, change, findings);
    PB_BORROW(update, change, events);
    PB_BORROW(update, change, labels);
    return update;
}

/* To the mirror, a node that the selector does not take is forgotten. Returns whether the change is
 * any news to the caller, which it is not if the node was outside before too. */
static bool apply_selector(struct stream_sync *stream_sync, const struct mirror *mirror,
                           struct arena *arena, Pb__Change *change)
{
    if (!stream_sync->selector || !change->node)
        return true;
    const Pb__NodeState *old = mirror_find(mirror, change->node);
    bool taken = !change->forgotten &&
                 label_selector_matches(stream_sync->selector, PB_LABELS(change, labels));
    stream_sync->moves += taken != (old != NULL);
    if (taken)
        return true;
    PB_SET(change, forgotten, true);
    change->n_gpus = change->n_findings = change->n_removed = 0;
    change->removed = NULL;
    for (size_t i = 0; old && i < old->n_gpus; i++)
        PB_ADD(arena, change, removed, arena_strdup(arena, old->gpus[i]->id));
    return old != NULL;
}

static Pb__Update *take_sample(struct stream_sync *stream_sync, struct arena *arena,
                               struct bytes topic_end, struct bytes body)
{
    if (!stream_sync->live)
        return NULL;
    /* The topic ends in the node's name and a slash. */
    const char *name = topic_end.size
                           ? arena_strndup(arena, (const char *)topic_end.data, topic_end.size - 1)
                           : "";
    if (stream_sync->selector && !mirror_find(stream_sync->shown, name))
        return NULL;
    if (stream_sync->lean)
        mirror_prefetch(stream_sync->shown, name);
    struct error err;
    AUTO(arena) home = stream_sync->lean ? NULL : arena_new();
    Pb__Sample *sample =
        home ? message_decode(home, &pb__sample__descriptor, body, &reply_limits, &err)
             : lean_sample_decode(arena, body);
    const Pb__NodeState *node =
        sample ? mirror_take_sample(stream_sync->shown, sample, &home) : NULL;
    if (!node)
        return NULL;

    Pb__Update *update = stream_sync_update(stream_sync, arena, PB__UPDATE_KIND__UPDATE_KIND_LOAD);
    update->node = node->node;
    for (size_t i = 0; i < node->n_gpus; i++) {
        const Pb__Gpu *full = node->gpus[i];
        Pb__Gpu *gpu = PB_NEW(arena, gpu);
        gpu->id = full->id;
        gpu->node = full->node;
        gpu->load = full->load;
        PB_COPY(gpu, full, index);
        PB_COPY(gpu, full, age_ms);
        PB_COPY(gpu, full, simulated);
        PB_ADD(arena, update, gpus, gpu);
    }
    return update;
}

/* Returns whether the aggregator has begun or ceased to grant claims. */
static bool take_role(struct stream_sync *stream_sync, const Pb__Heartbeat *heartbeat)
{
    if (!text_equal(stream_sync->aggregator, heartbeat->aggregator)) {
        free(TAKE(stream_sync->aggregator));
        stream_sync->aggregator = heartbeat->aggregator ? xstrdup(heartbeat->aggregator) : NULL;
    }
    bool changed = stream_sync->authority != (bool)heartbeat->authority;
    PB_COPY(stream_sync, heartbeat, authority);
    return changed;
}

static void take_findings(struct stream_sync *stream_sync, struct arena *arena,
                          const Pb__Heartbeat *heartbeat)
{
    Pb__ProblemsReply found = PB__PROBLEMS_REPLY__INIT;
    PB_BORROW(&found, heartbeat, findings);
    if (stream_sync->findings ? bytes_equal(message_pack(arena, &found.base),
                                            message_pack(arena, &stream_sync->findings->base))
                              : !found.n_findings)
        return;
    stream_sync->findings = NULL;
    arena_free(TAKE(stream_sync->findings_arena));
    stream_sync->findings_arena = arena_new();
    stream_sync->findings = message_copy(stream_sync->findings_arena, &found.base);
    stream_sync->findings_changed = true;
}

static Pb__Update *describe_findings(struct stream_sync *stream_sync, struct arena *arena,
                                     const Pb__Heartbeat *heartbeat)
{
    if (!stream_sync->findings_changed && !heartbeat->n_events)
        return NULL;
    Pb__Update *update =
        stream_sync_update(stream_sync, arena, PB__UPDATE_KIND__UPDATE_KIND_FINDINGS);
    PB_BORROW(update, heartbeat, findings);
    PB_BORROW(update, heartbeat, events);
    stream_sync->findings_changed = false;
    return update;
}

Pb__Update *stream_sync_take_published(struct stream_sync *stream_sync, struct arena *arena,
                                       struct bytes topic, struct bytes body)
{
    bool is_heartbeat = bytes_take_prefix(&topic, TOPIC_HEARTBEAT);
    if (stream_sync->stage == STREAM_SYNC_JOINING && !is_heartbeat)
        return NULL;
    if (!is_heartbeat && bytes_take_prefix(&topic, TOPIC_SAMPLE))
        return take_sample(stream_sync, arena, topic, body);
    if (!is_heartbeat && !bytes_take_prefix(&topic, TOPIC_CHANGE))
        return NULL;

    struct error err;
    struct mirror *mirror = stream_sync->live ? stream_sync->shown : stream_sync->next;
    void *message =
        message_decode(arena, is_heartbeat ? &pb__heartbeat__descriptor : &pb__change__descriptor,
                       body, &reply_limits, &err);
    bool new_role = is_heartbeat && message && take_role(stream_sync, message);
    if (is_heartbeat && message)
        take_findings(stream_sync, arena, message);
    if (stream_sync->stage == STREAM_SYNC_JOINING) {
        start_snapshot(stream_sync);
        return NULL;
    }
    bool news = !is_heartbeat && message && apply_selector(stream_sync, mirror, arena, message);
    enum mirror_verdict verdict = !message       ? MIRROR_GAP
                                  : is_heartbeat ? mirror_take_heartbeat(mirror, message)
                                                 : mirror_take_change(mirror, message);
    if (verdict == MIRROR_GAP || verdict == MIRROR_RESTART) {
        start_over(stream_sync, verdict);
        return NULL;
    }
    if (!stream_sync->live)
        return show_if_exact(stream_sync, arena);
    if (new_role) {
        stream_sync_rejoin(stream_sync, stream_sync->authority
                                            ? "the aggregator now grants claims"
                                            : "the aggregator does not grant claims now");
        start_snapshot(stream_sync);
        return NULL;
    }
    if (is_heartbeat)
        return describe_findings(stream_sync, arena, message);
    return verdict == MIRROR_APPLIED && news ? describe_change(stream_sync, arena, message) : NULL;
}
