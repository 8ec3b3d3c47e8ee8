#include "lib/follower.h"

#include "wire/decode.h"
#include "wire/stream.h"

void follower_clear(struct follower *follower)
{
    mirror_free(TAKE(follower->shown));
    mirror_free(TAKE(follower->next));
    free(TAKE(follower->page_token));
}

void follower_rejoin(struct follower *follower, const char *cause)
{
    follower->stage = FOLLOWER_JOINING;
    follower->live = false;
    follower->cause = follower->shown ? cause : NULL;
    mirror_free(TAKE(follower->next));
    free(TAKE(follower->page_token));
}

static void start_snapshot(struct follower *follower)
{
    follower->next = mirror_new(follower->wanted);
    follower->stage = FOLLOWER_FETCHING;
    follower->requests++;
}

static void start_over(struct follower *follower, enum mirror_verdict verdict)
{
    follower_rejoin(follower, verdict == MIRROR_RESTART ? "the aggregator has restarted"
                                                        : "some changes were missed");
    start_snapshot(follower);
}

struct bytes follower_request(const struct follower *follower, struct arena *arena)
{
    Pb__Request *request = PB_NEW(arena, request);
    request->query_case = PB__REQUEST__QUERY_SNAPSHOT;
    request->snapshot = PB_NEW(arena, snapshot_request);
    request->snapshot->nodes = (char *)follower->nodes;
    request->snapshot->page_token = follower->page_token;
    return message_pack(arena, &request->base);
}

Pb__Update *follower_update(const struct follower *follower, struct arena *arena,
                            Pb__UpdateKind kind)
{
    Pb__Update *update = PB_NEW(arena, update);
    PB_SET(update, kind, kind);
    if (follower->shown) {
        PB_SET(update, epoch, mirror_epoch(follower->shown));
        PB_SET(update, revision, mirror_revision(follower->shown));
    }
    return update;
}

static Pb__Update *show_if_exact(struct follower *follower, struct arena *arena)
{
    if (!mirror_is_exact(follower->next))
        return NULL;
    mirror_free(follower->shown);
    follower->shown = TAKE(follower->next);
    follower->live = true;

    Pb__Update *update = follower_update(follower, arena, PB__UPDATE_KIND__UPDATE_KIND_SNAPSHOT);
    update->cause = (char *)follower->cause;
    for (size_t n = 0; n < mirror_count(follower->shown); n++) {
        const Pb__NodeState *node = mirror_node(follower->shown, n);
        for (size_t i = 0; i < node->n_gpus; i++)
            PB_ADD(arena, update, gpus, node->gpus[i]);
        for (size_t i = 0; i < node->n_findings; i++)
            PB_ADD(arena, update, findings, node->findings[i]);
    }
    return update;
}

Pb__Update *follower_take_page(struct follower *follower, struct arena *arena,
                               const Pb__SnapshotReply *page)
{
    enum mirror_verdict verdict = mirror_take_page(follower->next, page);
    if (verdict != MIRROR_APPLIED) {
        start_over(follower, verdict);
        return NULL;
    }
    free(TAKE(follower->page_token));
    if (page->next_page_token) {
        follower->page_token = xstrdup(page->next_page_token);
        follower->requests++;
        return NULL;
    }
    follower->stage = FOLLOWER_FOLLOWING;
    return show_if_exact(follower, arena);
}

static Pb__Update *describe_change(const struct follower *follower, struct arena *arena,
                                   const Pb__Change *change)
{
    Pb__Update *update = follower_update(follower, arena, PB__UPDATE_KIND__UPDATE_KIND_CHANGE);
    PB_COPY(update, change, revision);
    update->node = change->node;
    PB_BORROW(update, change, gpus);
    PB_BORROW(update, change, removed);
    PB_BORROW(update, change, findings);
    PB_BORROW(update, change, events);
    return update;
}

static Pb__Update *take_sample(struct follower *follower, struct arena *arena, struct bytes body)
{
    if (!follower->live)
        return NULL;
    struct error err;
    AUTO(arena) home = arena_new();
    Pb__Sample *sample = message_decode(home, &pb__sample__descriptor, body, &reply_limits, &err);
    const Pb__NodeState *node = sample ? mirror_take_sample(follower->shown, sample, &home) : NULL;
    if (!node)
        return NULL;

    Pb__Update *update = follower_update(follower, arena, PB__UPDATE_KIND__UPDATE_KIND_LOAD);
    update->node = node->node;
    for (size_t i = 0; i < node->n_gpus; i++) {
        const Pb__Gpu *row = node->gpus[i];
        Pb__Gpu *gpu = PB_NEW(arena, gpu);
        gpu->id = row->id;
        gpu->node = row->node;
        gpu->load = row->load;
        PB_COPY(gpu, row, index);
        PB_COPY(gpu, row, age_ms);
        PB_COPY(gpu, row, simulated);
        PB_ADD(arena, update, gpus, gpu);
    }
    return update;
}

Pb__Update *follower_take_published(struct follower *follower, struct arena *arena,
                                    struct bytes topic, struct bytes body)
{
    bool is_heartbeat = bytes_take_prefix(&topic, TOPIC_HEARTBEAT);
    if (follower->stage == FOLLOWER_JOINING) {
        if (is_heartbeat)
            start_snapshot(follower);
        return NULL;
    }
    if (!is_heartbeat && bytes_take_prefix(&topic, TOPIC_SAMPLE))
        return take_sample(follower, arena, body);
    if (!is_heartbeat && !bytes_take_prefix(&topic, TOPIC_CHANGE))
        return NULL;

    struct error err;
    struct mirror *mirror = follower->live ? follower->shown : follower->next;
    const void *message =
        message_decode(arena, is_heartbeat ? &pb__heartbeat__descriptor : &pb__change__descriptor,
                       body, &reply_limits, &err);
    enum mirror_verdict verdict = !message       ? MIRROR_GAP
                                  : is_heartbeat ? mirror_take_heartbeat(mirror, message)
                                                 : mirror_take_change(mirror, message);
    if (verdict == MIRROR_GAP || verdict == MIRROR_RESTART) {
        start_over(follower, verdict);
        return NULL;
    }
    if (!follower->live)
        return show_if_exact(follower, arena);
    return verdict == MIRROR_APPLIED ? describe_change(follower, arena, message) : NULL;
}
