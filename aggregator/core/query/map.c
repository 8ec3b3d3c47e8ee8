/* The query `map`, which gives the least that is needed to draw every GPU. */
#include "core/placement/availability.h"
#include "core/query/handlers.h"
#include "core/usage/holder_message.h"
#include "wire/usage.h"

#include <inttypes.h>

#define PAGE_GPUS 2000
#define UNKNOWN_LOAD (-1)

/* The page token carries the sums along, so that no page has to read the whole cluster. */
struct position {
    uint64_t busy_permille, measured;
    const char *after; /* The last node of the previous page, or NULL. */
};

static bool read_position(const struct query *query, const char *token, struct position *out)
{
    *out = (struct position){0};
    if (!token)
        return true;
    struct strings parts = strings_split(query->arena, token, " ");
    out->after = parts.count == 3 ? parts.items[2] : NULL;
    return (out->after ||
            FAIL(query->err, ERR_INVALID, "the page token is not one of this query's")) &&
           query_page_number(query, parts.items[0], &out->busy_permille) &&
           query_page_number(query, parts.items[1], &out->measured);
}

static bool is_failure(Pb__Reason reason)
{
    return reason == PB__REASON__REASON_HUNG || reason == PB__REASON__REASON_LOST ||
           reason == PB__REASON__REASON_FAULTY || reason == PB__REASON__REASON_UNREADABLE ||
           reason == PB__REASON__REASON_UNUSABLE || reason == PB__REASON__REASON_NAME_CLASH;
}

/* Whether the whole GPU is idle, and `idle --partly` counts it. */
static bool is_idle(const struct query *query, const struct gpu *gpu)
{
    const uint64_t least_ms = USAGE_DEFAULT_IDLE_TIME / MILLISECOND;
    if (!gpu->has_idle_ms || gpu->idle_ms < least_ms)
        return false;
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (holder_idle_ms(gpu->holders[i].started_at, gpu->idle_ms, query->now) >= least_ms)
            return true;
    for (size_t i = 0; i < gpu->n_unclaimed; i++)
        if (holder_idle_ms(gpu->unclaimed[i].started_at, gpu->idle_ms, query->now) >= least_ms)
            return true;
    return false;
}

static Pb__MapState state_of(const struct query *query, const struct gpu *gpu,
                             const struct node_status *status)
{
    struct availability availability = availability_of(gpu, status);
    if (availability.state == PB__STATE__STATE_FREE)
        return PB__MAP_STATE__MAP_STATE_FREE;
    if (availability.state == PB__STATE__STATE_OCCUPIED)
        return is_idle(query, gpu) ? PB__MAP_STATE__MAP_STATE_IDLE
                                   : PB__MAP_STATE__MAP_STATE_OCCUPIED;
    /* A job goes on working on a draining node, so its GPUs are drawn as held. */
    bool draining = availability.held && availability.reason == PB__REASON__REASON_DRAINED;
    if (availability.state == PB__STATE__STATE_UNAVAILABLE && !draining)
        return is_failure(availability.reason) ? PB__MAP_STATE__MAP_STATE_FAILED
                                               : PB__MAP_STATE__MAP_STATE_UNAVAILABLE;
    if (is_idle(query, gpu))
        return PB__MAP_STATE__MAP_STATE_IDLE;
    bool shared = draining ? !gpu->facts.held_whole : availability.state == PB__STATE__STATE_SHARED;
    return shared ? PB__MAP_STATE__MAP_STATE_SHARED : PB__MAP_STATE__MAP_STATE_ALLOCATED;
}

static Pb__MapNode *describe_node(const struct query *query, const struct node *node,
                                  struct position *sums)
{
    struct node_status status = query_node_status(query, node);
    Pb__MapNode *out = PB_NEW(query->arena, map_node);
    out->node = node->name;
    out->type = (char *)node->gpus[0].type;
    out->has_simulated = out->simulated = node->facts.simulated;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        bool measured = !status.stale && gpu->facts.use.has_busy_percent;
        PB_ADD(query->arena, out, states, state_of(query, gpu, &status));
        PB_ADD(query->arena, out, busy_percents,
               measured ? (int32_t)(gpu->busy_percent + 0.5) : UNKNOWN_LOAD);
        sums->measured += measured;
        sums->busy_permille += measured ? (uint64_t)(10 * gpu->busy_percent + 0.5) : 0;
    }
    return out;
}

Pb__MapReply *answer_map(const struct query *query, const Pb__MapRequest *request)
{
    Pb__Filter *given = PB_NEW(query->arena, filter);
    given->nodes = request->nodes;
    struct filter filter;
    struct position position;
    if (!query_filter(query, given, &filter) ||
        !read_position(query, request->page_token, &position))
        return NULL;

    Pb__MapReply *reply = PB_NEW(query->arena, map_reply);
    struct node_list nodes = cluster_nodes(query->cluster);
    size_t n = node_list_after(nodes, position.after);
    for (size_t gpus = 0; n < nodes.count && gpus < PAGE_GPUS; n++) {
        const struct node *node = nodes.items[n];
        node_list_prefetch(nodes, n);
        if (!filter_takes_listed(&filter, nodes, n) || !node->n_gpus)
            continue;
        PB_ADD(query->arena, reply, nodes, describe_node(query, node, &position));
        gpus += node->n_gpus;
    }
    if (n < nodes.count)
        reply->next_page_token =
            arena_printf(query->arena, "%" PRIu64 " %" PRIu64 " %s", position.busy_permille,
                         position.measured, nodes.items[n - 1]->name);
    else if (position.measured)
        PB_SET(reply, busy_percent,
               (double)position.busy_permille / 10 / (double)position.measured);
    return reply;
}
