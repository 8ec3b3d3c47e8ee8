/* The queries that go with the stream: `snapshot` and `events`. */
#include "core/claims/authority.h"
#include "core/findings/node.h"
#include "core/query/handlers.h"
#include "core/stream/events.h"
#include "core/stream/gpu_encode.h"
#include "wire/decode.h"

#include <inttypes.h>

#define MAX_PAGE_GPUS 500
#define MAX_PAGE_EVENTS 1000

static Pb__NodeState *describe_node(const struct query *query, const struct node *node)
{
    /* It must agree with the stream, which is the same for every role. */
    struct read_context context = query_context(query);
    context.hide_names = cluster_policy(query->cluster)->hide_names;
    context.viewer = NULL;
    struct gpu_encoder encoder = gpu_encoder_for(context, node);
    Pb__NodeState *state = PB_NEW(query->arena, node_state);
    state->node = node->name;
    PB_SET(state, stale, encoder.status.stale);
    PB_SET_LABELS(state, labels, node->labels.list);
    for (size_t i = 0; i < node->n_gpus; i++)
        PB_ADD(query->arena, state, gpus, gpu_encode(&encoder, i));
    const Pb__ProblemsReply *problems = findings_of_node(context, node);
    PB_BORROW(state, problems, findings);
    return state;
}

Pb__SnapshotReply *answer_snapshot(const struct query *query, const Pb__SnapshotRequest *request)
{
    struct filter filter;
    if (!query_filter(query, &(Pb__Filter){.nodes = request->nodes, .labels = request->labels},
                      &filter))
        return NULL;
    size_t page_gpus = query_page_size(request->page_size, MAX_PAGE_GPUS), gpus = 0;

    struct change_feed *feed = query->feed;
    Pb__SnapshotReply *reply = PB_NEW(query->arena, snapshot_reply);
    struct node_list nodes = cluster_nodes(query->cluster);
    for (size_t n = node_list_after(nodes, request->page_token); n < nodes.count; n++) {
        struct node *node = nodes.items[n];
        if (!filter_takes_node(&filter, node))
            continue;
        if (gpus >= page_gpus) {
            reply->next_page_token = nodes.items[n - 1]->name;
            break;
        }
        /* A page must not show a change that has no revision yet. */
        change_feed_review(feed, node, query->now);
        PB_ADD(query->arena, reply, nodes, describe_node(query, node));
        gpus += node->n_gpus ? node->n_gpus : 1;
    }
    reply->aggregator = (char *)cluster_policy(query->cluster)->name;
    PB_SET(reply, authority, authority_grants_now(query->claims, query->now));
    PB_SET(reply, epoch, change_feed_epoch(feed));
    PB_SET(reply, revision, change_feed_revision(feed));
    return reply;
}

Pb__EventsReply *answer_events(const struct query *query, const Pb__EventsRequest *request)
{
    struct arena *arena = query->arena;
    struct filter filter;
    if (!query_filter(query, &(Pb__Filter){.nodes = request->nodes, .labels = request->labels},
                      &filter))
        return NULL;
    uint64_t next = 0;
    if (!query_page_number(query, request->page_token, &next))
        return NULL;

    const struct event_ring *ring = change_feed_events(query->feed);
    Pb__EventsReply *reply = PB_NEW(arena, events_reply);
    PB_SET(reply, epoch, change_feed_epoch(query->feed));
    PB_SET(reply, covers_ms, (uint64_t)((query->now - ring->complete_since) / MILLISECOND));
    next = next > ring->first ? next : ring->first;
    for (size_t read = 0; next < ring->end && read < MAX_PAGE_EVENTS; next++) {
        const struct past_event *past = &ring->items[next % EVENT_RING_SIZE];
        uint64_t age_ms = (uint64_t)((query->now - past->at) / MILLISECOND);
        if (request->has_since_ms && age_ms > request->since_ms)
            continue;
        read++;
        Pb__Event *event = message_reopen(arena, &pb__event__descriptor, past->packed);
        PB_SET(event, age_ms, age_ms);
        /* The event may be from before the site began to hide names. */
        if (query->hide_names)
            events_hide_names(arena, event);
        if (event->node ? filter_takes_name(&filter, query->cluster, event->node)
                        : !filter.nodes && !filter.labels)
            PB_ADD(arena, reply, events, event);
    }
    if (next < ring->end)
        reply->next_page_token = arena_printf(arena, "%" PRIu64, next);
    return reply;
}
