#include "core/placement/select_nodes.h"

#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/placement/forecast.h"
#include "core/placement/node_classes.h"
#include "core/placement/reason_counts.h"
#include "core/placement/same_label.h"
#include "core/placement/select_gpus.h"
#include "core/placement/topology.h"
#include "wire/device.h"

#define NO_LABEL "no_label"
#define OTHER_VALUE "other_value"

/* A node that can give the request now. */
struct fit {
    struct node *node;
    size_t position; /* By name. */
    enum gap widest; /* These two stay zero unless the request ranks by them. */
    double free_part;
};

/* What the GPUs of a class's nodes could give. */
struct class_fit {
    const char *refusal; /* These two are as in gpu_selection. */
    bool never;
    bool by_node; /* A scheduler has a say too. */
    double free_part;
};

static int compare_fits(const void *left, const void *right)
{
    const struct fit *a = left, *b = right;
    int order = COMPARE(a->widest, b->widest);
    order = order ? order : COMPARE(b->free_part, a->free_part);
    return order ? order : COMPARE(a->position, b->position);
}

static struct node_status select_on_node(struct read_context context,
                                         const struct gres_request *gres, struct node *node,
                                         struct gpu_selection *out)
{
    struct node_status status = read_context_status(context, node);
    status.for_claim = gres->filter.for_claim;
    status.waiter = gres->filter.waiter;
    status.blocked = PB__REASON__REASON_UNSPECIFIED;
    select_gpus(node, &status, gres, out);
    return status;
}

/* Nodes of one class differ in this, since it matters which of their GPUs is which. */
static enum gap widest_gap(struct read_context context, const struct gres_request *gres,
                           struct node *node)
{
    struct gpu_selection selection;
    select_on_node(context, gres, node, &selection);
    enum gap widest = GAP_NONE;
    for (size_t a = 0; !selection.refusal && a < selection.count; a++) {
        for (size_t b = 0; b < a; b++) {
            enum gap gap = topology_gap(node, selection.gpus[a], selection.gpus[b]);
            widest = gap > widest ? gap : widest;
        }
    }
    return widest;
}

/* The node itself is asked, and not its class's example. If it refuses after all, it gets no place,
 * and is counted as rejected. */
static void add_place(struct read_context context, const struct gres_request *gres,
                      const struct fit *fit, struct reason_counts *rejected, Pb__FitReply *reply)
{
    struct arena *arena = context.arena;
    struct gpu_selection selection;
    struct node_status status = select_on_node(context, gres, fit->node, &selection);
    if (selection.refusal) {
        reason_counts_add(arena, rejected, selection.refusal, 1);
        reply->nodes_fitting--;
        return;
    }

    Pb__Placement *place = PB_NEW(arena, placement);
    place->node = fit->node->name;
    place->partition =
        (char *)alloc_find_obstacle(fit->node, &gres->needs, context.now, false).partition;
    PB_COPY(place, fit->node->inventory, simulated);
    if (gres->same)
        place->same_value = (char *)labels_find(fit->node->labels.list, gres->same);

    struct strings types = {0};
    for (size_t i = 0; i < selection.count; i++) {
        const struct gpu *gpu = &fit->node->gpus[selection.gpus[i]];
        PB_ADD(arena, place, indexes, gpu->index);
        PB_ADD(arena, place, ids, gpu_id(arena, place->node, gpu->device));
        PB_ADD(arena, place, uuids, (char *)text_or(gpu->device->uuid, ""));
        if (gres->kind)
            PB_ADD(arena, place, shares, selection.shares[i]);
        if (gpu->type && !strings_contain(types, gpu->type))
            strings_add(arena, &types, gpu->type);
        if (status.age_ms + gpu->facts.use.extra_age_ms >= reply->age_ms)
            PB_SET(reply, age_ms, status.age_ms + gpu->facts.use.extra_age_ms);
    }
    place->type = types.count ? strings_join(arena, types, ",") : NULL;
    if (gres->near)
        topology_describe(arena, fit->node, selection.gpus, selection.count, fit->widest, place);
    PB_ADD(arena, reply, fits, place);
}

/* Keeps the fits of the value that is the first to have enough, going down the ranks. Returns how
 * many that is, and counts the others as rejected. */
static size_t keep_one_value(struct arena *arena, const struct gres_request *gres,
                             const struct same_label *same, struct fit *ranked, size_t n_ranked,
                             struct reason_counts *rejected)
{
    struct label_value *chosen = NULL;
    for (size_t i = 0; i < n_ranked && !chosen; i++)
        if (++same->value_of[ranked[i].position]->n_ranked == gres->nodes)
            chosen = same->value_of[ranked[i].position];
    size_t kept = 0;
    for (size_t i = 0; i < n_ranked; i++)
        if (same->value_of[ranked[i].position] == chosen)
            ranked[kept++] = ranked[i];
    if (kept < n_ranked)
        reason_counts_add(arena, rejected, OTHER_VALUE, (uint32_t)(n_ranked - kept));
    return kept;
}

/* The classes that fit have a `struct class_fit` as their data. */
static void add_places(struct read_context context, const struct gres_request *gres,
                       const struct node_classes *classes, const struct same_label *same,
                       size_t limit, struct reason_counts *rejected, Pb__FitReply *reply)
{
    struct fit *ranked = NULL;
    size_t n_ranked = 0;
    for (size_t n = 0; n < classes->nodes.count && reply->n_fits < limit; n++) {
        const struct class_fit *of_class = classes->class_of[n] ? classes->class_of[n]->data : NULL;
        if (!of_class || of_class->refusal)
            continue;
        struct fit fit = {classes->nodes.items[n], n, .free_part = of_class->free_part};
        if (gres->near || !(gres->least_loaded || gres->same))
            node_list_prefetch(classes->nodes, n);
        if (gres->near)
            fit.widest = widest_gap(context, gres, fit.node);
        if (gres->near || gres->least_loaded || gres->same)
            ARENA_APPEND(context.arena, ranked, n_ranked, fit);
        else
            add_place(context, gres, &fit, rejected, reply);
    }
    if (gres->near || gres->least_loaded)
        sort(ranked, n_ranked, sizeof(*ranked), compare_fits);
    if (gres->same) {
        n_ranked = keep_one_value(context.arena, gres, same, ranked, n_ranked, rejected);
        reply->nodes_fitting = (uint32_t)n_ranked;
    }
    for (size_t i = 0; i < n_ranked && reply->n_fits < limit; i++)
        add_place(context, gres, &ranked[i], rejected, reply);
}

struct tally {
    struct reason_counts rejected;
    uint32_t n_fitting;
    size_t n_possible;  /* Nodes that could give it if they were healthy and free. */
    struct node **busy; /* Those of a scheduler's that cannot now. */
    size_t n_busy;
};

static void count_nodes(struct arena *arena, struct tally *tally, const char *refusal, bool never,
                        uint32_t count)
{
    tally->n_possible += never ? 0 : count;
    if (refusal)
        reason_counts_add(arena, &tally->rejected, refusal, count);
    else
        tally->n_fitting += count;
}

/* Returns whether the class's nodes are left for count_scheduled_nodes. */
static bool judge_class(struct arena *arena, const struct gres_request *gres,
                        struct node_class *node_class, struct tally *tally)
{
    struct gpu_selection selection;
    /* This stands for the smallest job, and the request's own obstacle takes its place. */
    node_class->status.blocked = PB__REASON__REASON_UNSPECIFIED;
    select_gpus(node_class->example, &node_class->status, gres, &selection);
    bool by_node = node_class->example->facts.allocation.scheduled && !selection.never;
    if (!by_node)
        count_nodes(arena, tally, selection.refusal, selection.never, node_class->count);
    if (!by_node && selection.refusal && !gres->same)
        return false;

    struct class_fit *of_class = node_class->data = ARENA_NEW(arena, struct class_fit);
    of_class->refusal = selection.refusal;
    of_class->never = selection.never;
    of_class->by_node = by_node;
    if (!selection.refusal && gres->least_loaded)
        of_class->free_part = selection.free_part;
    return by_node;
}

/* Free CPUs, memory and reservations are no facts, since they would leave few nodes alike. So each
 * node is asked, and one that has an obstacle is taken out of its class. */
static void count_scheduled_nodes(struct read_context context, const struct gres_request *gres,
                                  struct node_classes *classes, struct tally *tally)
{
    for (size_t n = 0; n < classes->nodes.count; n++) {
        const struct class_fit *of_class = classes->class_of[n] ? classes->class_of[n]->data : NULL;
        if (!of_class || !of_class->by_node)
            continue;
        node_list_prefetch_allocation(classes->nodes, n);
        struct node *node = classes->nodes.items[n];
        struct job_obstacle obstacle = alloc_find_obstacle(node, &gres->needs, context.now, false);
        bool never = job_obstacle_is_permanent(obstacle);
        const char *refusal = never ? obstacle.word : text_or(of_class->refusal, obstacle.word);
        count_nodes(context.arena, tally, refusal, never, 1);
        if (refusal)
            classes->class_of[n] = NULL;
        if (refusal && !never)
            ARENA_APPEND(context.arena, tally->busy, tally->n_busy, node);
    }
}

/* Makes the tally's counts those of the values that have the most. */
static void count_by_value(struct arena *arena, const struct node_classes *classes,
                           const struct same_label *same, struct tally *tally)
{
    for (size_t n = 0; n < classes->nodes.count; n++) {
        const struct class_fit *of_class = classes->class_of[n] ? classes->class_of[n]->data : NULL;
        if (of_class) {
            same->value_of[n]->n_possible += !of_class->never;
            same->value_of[n]->n_fitting += !of_class->refusal;
        }
    }
    for (size_t i = 0; i < tally->n_busy; i++) {
        struct label_value *value = same->value_of[tally->busy[i]->position];
        value->n_possible++;
        ARENA_APPEND(arena, value->busy, value->n_busy, tally->busy[i]);
    }
    tally->n_possible = tally->n_fitting = 0;
    for (size_t i = 0; i < same->n_values; i++) {
        const struct label_value *value = same->values[i];
        if (value->n_possible > tally->n_possible)
            tally->n_possible = value->n_possible;
        if (value->n_fitting > tally->n_fitting)
            tally->n_fitting = value->n_fitting;
    }
}

static mono_ns forecast(struct read_context context, const struct gres_request *gres,
                        const struct same_label *same, const struct tally *tally)
{
    if (!gres->same)
        return forecast_room(context, gres, tally->busy, tally->n_busy,
                             gres->nodes - tally->n_fitting);
    AUTO(arena) scratch = context.arena = arena_new();
    mono_ns at = ALLOC_NEVER;
    for (size_t i = 0; i < same->n_values; i++, arena_reset(scratch)) {
        const struct label_value *value = same->values[i];
        at = earliest(at, forecast_room(context, gres, value->busy, value->n_busy,
                                        gres->nodes - value->n_fitting));
    }
    return at;
}

/* With POOLS, the nodes may be of any. */
static Pb__FitReply *select_in_pool(struct read_context context, const struct gres_request *gres,
                                    size_t limit, enum alloc_pool pool)
{
    struct arena *arena = context.arena;
    struct tally tally = {0};
    bool by_node = false;
    struct node_classes classes =
        node_classes_find(context, &gres->filter, gres_request_reads_more_than_facts(gres));
    struct same_label same =
        gres->same ? same_label_sort(arena, &classes, gres->same) : (struct same_label){0};
    if (same.n_lacking)
        count_nodes(arena, &tally, NO_LABEL, true, same.n_lacking);
    for (size_t k = 0; k < classes.count; k++) {
        struct node_class *node_class = node_classes_get(&classes, k);
        if (!node_class->count)
            continue;
        enum alloc_pool own = node_class->example->facts.allocation.pool;
        if (pool != POOLS && pool != own)
            count_nodes(arena, &tally, alloc_pool_word(own, pool), true, node_class->count);
        else if (gres->needs.reservation && own == POOL_CLAIMS)
            count_nodes(arena, &tally, "outside_reservation", true, node_class->count);
        else
            by_node |= judge_class(arena, gres, node_class, &tally);
    }
    if (by_node)
        count_scheduled_nodes(context, gres, &classes, &tally);
    uint32_t of_any_value = tally.n_fitting;
    if (same.value_of)
        count_by_value(arena, &classes, &same, &tally);

    Pb__FitReply *reply = PB_NEW(arena, fit_reply);
    PB_SET(reply, nodes_fitting, tally.n_fitting);
    if (reply->nodes_fitting >= gres->nodes)
        add_places(context, gres, &classes, &same, limit > gres->nodes ? limit : gres->nodes,
                   &tally.rejected, reply);
    else if (of_any_value > tally.n_fitting)
        reason_counts_add(arena, &tally.rejected, OTHER_VALUE, of_any_value - tally.n_fitting);
    if (reply->n_fits < gres->nodes) {
        reply->n_fits = 0;
        reply->has_age_ms = false;
    }
    reply->rejected = reason_counts_sort(&tally.rejected);
    reply->n_rejected = tally.rejected.count;
    PB_SET(reply, verdict,
           reply->n_fits                     ? PB__VERDICT__VERDICT_FITS
           : tally.n_possible >= gres->nodes ? PB__VERDICT__VERDICT_BUSY
                                             : PB__VERDICT__VERDICT_NEVER);
    if (reply->verdict == PB__VERDICT__VERDICT_BUSY && tally.n_fitting < gres->nodes) {
        mono_ns at = forecast(context, gres, &same, &tally);
        if (at != ALLOC_NEVER)
            PB_SET(reply, free_in_ms, (uint64_t)((at - context.now) / MILLISECOND));
    }
    return reply;
}

Pb__FitReply *select_nodes(struct read_context context, const struct gres_request *gres,
                           size_t limit)
{
    if (gres->for_claim)
        return select_in_pool(context, gres, limit, POOL_CLAIMS);
    if (gres->nodes == 1)
        return select_in_pool(context, gres, limit, POOLS);

    /* The schedulers' pools come first. */
    Pb__FitReply *best = NULL;
    for (size_t i = 1; i <= POOLS && !(best && best->n_fits); i++) {
        if (!alloc_has_pool(context.alloc, i % POOLS))
            continue;
        Pb__FitReply *reply = select_in_pool(context, gres, limit, i % POOLS);
        if (!best ||
            (reply->verdict == best->verdict ? reply->nodes_fitting > best->nodes_fitting
                                             : reply->verdict != PB__VERDICT__VERDICT_NEVER))
            best = reply;
    }
    return best;
}
