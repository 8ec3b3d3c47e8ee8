#include "core/placement.h"

#include "core/census.h"
#include "core/nearness.h"
#include "core/obstacle.h"
#include "core/offer.h"
#include "wire/device.h"

/* A node that can give the demand now. */
struct fit {
    struct node *node;
    size_t position; /* By name. */
    enum gap widest; /* These two stay zero unless the demand ranks by them. */
    double free_part;
};

static int compare_fits(const void *left, const void *right)
{
    const struct fit *a = left, *b = right;
    int order = COMPARE(a->widest, b->widest);
    order = order ? order : COMPARE(b->free_part, a->free_part);
    return order ? order : COMPARE(a->position, b->position);
}

static enum gap widest_gap(struct node *node, const struct offer *offer)
{
    enum gap widest = GAP_NONE;
    for (size_t a = 0; a < offer->count; a++) {
        for (size_t b = 0; b < a; b++) {
            enum gap gap = node_gap(node, offer->rows[a], offer->rows[b]);
            widest = gap > widest ? gap : widest;
        }
    }
    return widest;
}

static void ask_node(const struct query *query, const struct demand *demand, struct node *node,
                     const struct standing *standing, struct offer *offer)
{
    make_offer(node, standing, node_obstacle(node, view_allocation(query->view), &demand->filter),
               demand, offer);
}

static void add_place(const struct query *query, const struct demand *demand, const struct fit *fit,
                      Pb__FitReply *reply)
{
    struct arena *arena = query->arena;
    struct offer offer;
    struct standing standing = query_standing(query, fit->node);
    ask_node(query, demand, fit->node, &standing, &offer);
    Pb__Placement *place = PB_NEW(arena, placement);
    place->node = fit->node->name;
    PB_COPY(place, fit->node->inventory, simulated);

    struct strings types = {0};
    for (size_t i = 0; i < offer.count; i++) {
        const struct row *row = &fit->node->rows[offer.rows[i]];
        PB_ADD(arena, place, indexes, row->index);
        PB_ADD(arena, place, ids, gpu_id(arena, place->node, row->device));
        if (demand->kind)
            PB_ADD(arena, place, shares, offer.shares[i]);
        if (row->type && !strings_contain(types, row->type))
            strings_add(arena, &types, row->type);
        if (standing.age_ms + row->extra_age_ms >= reply->age_ms)
            PB_SET(reply, age_ms, standing.age_ms + row->extra_age_ms);
    }
    place->type = types.count ? strings_join(arena, types, ",") : NULL;
    if (demand->near)
        describe_nearness(arena, fit->node, offer.rows, offer.count, fit->widest, place);
    PB_ADD(arena, reply, fits, place);
}

Pb__FitReply *place_demand(const struct query *query, const struct demand *demand, size_t limit)
{
    struct arena *arena = query->arena;
    Pb__FitReply *reply = PB_NEW(arena, fit_reply);
    limit = limit > demand->nodes ? limit : demand->nodes;
    bool ranked = demand->near || demand->least_loaded;
    struct reason_counts rejected = {0};
    struct fit *fits = NULL;
    size_t n_fits = 0, n_possible = 0;

    PB_SET(reply, nodes_fitting, 0);
    /* These depend on more than a node's shape: on which GPU is which, or on its own age. */
    bool singly = demand->near || demand->n_items > 1 || demand->max_age_ms != UINT64_MAX;
    struct census census = census_take(query, &demand->filter, singly);
    for (size_t k = 0; k < census.n_kinds; k++) {
        struct kind *kind = census_kind(&census, k);
        struct offer offer;
        ask_node(query, demand, kind->example, &kind->standing, &offer);
        n_possible += offer.never ? 0 : kind->count;
        if (offer.refusal) {
            reason_counts_add(arena, &rejected, offer.refusal, kind->count);
            continue;
        }
        struct fit *fit = kind->verdict = ARENA_NEW(arena, struct fit);
        fit->widest = demand->near ? widest_gap(kind->example, &offer) : GAP_NONE;
        fit->free_part = demand->least_loaded ? offer.free_part : 0;
        reply->nodes_fitting += kind->count;
    }
    for (size_t n = 0; n < census.nodes.count && (ranked || n_fits < limit); n++) {
        const struct fit *fit = census.kind_of[n] ? census.kind_of[n]->verdict : NULL;
        if (fit)
            ARENA_APPEND(arena, fits, n_fits,
                         (struct fit){census.nodes.items[n], n, fit->widest, fit->free_part});
    }
    reply->rejected = reason_counts_sort(&rejected);
    reply->n_rejected = rejected.count;
    PB_SET(reply, verdict,
           n_fits >= demand->nodes       ? PB__VERDICT__VERDICT_FITS
           : n_possible >= demand->nodes ? PB__VERDICT__VERDICT_BUSY
                                         : PB__VERDICT__VERDICT_NEVER);

    if (ranked)
        sort(fits, n_fits, sizeof(*fits), compare_fits);
    for (size_t i = 0; n_fits >= demand->nodes && i < n_fits && i < limit; i++)
        add_place(query, demand, &fits[i], reply);
    return reply;
}

Pb__FitReply *answer_fit(const struct query *query, const Pb__FitRequest *request)
{
    struct demand demand;
    if (!demand_compile(query, request, &demand))
        return NULL;
    return place_demand(query, &demand, request->limit < MAX_PLACES ? request->limit : MAX_PLACES);
}
