#include "core/placement/select_gpus.h"

#include "core/cluster/bookings.h"
#include "core/placement/availability.h"
#include "core/placement/topology.h"

/* The GPUs that could serve one item, in the order in which they are tried. */
struct candidates {
    uint16_t gpus[MAX_DEVICES];
    size_t count;
    const char *obstacle; /* What keeps some other GPU of the right type off the list. */
    bool obstacle_is_held;
};

struct search {
    struct node *node;
    const struct node_status *status;
    const struct gres_request *gres;
    struct gpu_selection *selection;
    bool ideal; /* As if every GPU were healthy and free. */
};

static uint64_t capacity(const struct gres_request *gres, const struct gpu *gpu)
{
    return gres->kind ? gpu_shares(gpu, gres->kind) : 1;
}

static struct availability availability_in(const struct search *search, const struct gpu *gpu)
{
    return (gres_request_books(search->gres) ? availability_for_booking
                                             : availability_of)(gpu, search->status);
}

static uint64_t shares_left(const struct search *search, const struct gpu *gpu)
{
    return search->ideal ? capacity(search->gres, gpu) : availability_in(search, gpu).shares;
}

static double free_part(const struct gres_request *gres, const struct gpu *gpu)
{
    uint64_t left =
        gres_request_books(gres) ? bookings_room(gpu) : gpu->facts.shares - gpu->facts.shares_used;
    return (double)left / (double)capacity(gres, gpu);
}

static bool is_too_small(const struct gres_request *gres, const struct gpu *gpu)
{
    return gpu->facts.memory_bytes < gres->min_size_bytes;
}

/* Whether the owner's limit allows this much on each node. */
static bool is_allowed(const struct search *search, uint64_t part)
{
    struct allowance allowance = search->gres->allowance;
    return !allowance.limited || !search->node->facts.allocation.claimable ||
           part * search->gres->nodes <= (search->ideal ? allowance.most : allowance.left);
}

/* Why the node could never give the item, or NULL. */
static const char *why_never(const struct search *search, const struct gres_request_item *item)
{
    const struct gres_request *gres = search->gres;
    const struct node *node = search->node;
    if (gres_request_books(gres) && !node->facts.allocation.claimable)
        return "scheduled";
    uint64_t wanted_bytes = gres->filter.given->min_free_memory_bytes, total = 0, largest = 0;
    bool any = false, typed = false, shared = false, gathers = !gres->kind || gres->span;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        any = any || gpu->facts.configured;
        if (!gpu->facts.configured || !gres_request_takes(gres, item, search->node, gpu))
            continue;
        typed = true;
        shared = shared || capacity(gres, gpu);
        if (is_too_small(gres, gpu) ||
            (gpu->facts.has_memory_bytes && gpu->facts.memory_bytes < wanted_bytes))
            continue;
        total += capacity(gres, gpu);
        largest = capacity(gres, gpu) > largest ? capacity(gres, gpu) : largest;
        gathers = gathers && !(gres->kind && gpu->facts.one_sharing);
    }
    if ((gathers ? total : largest) >= item->count)
        return NULL;
    if (!typed)
        return !any ? "no_gpus" : gres->named.count ? "not_named" : "other_type";
    if (gres_request_books(gres))
        return shared ? "too_little_memory" : "unmeasured";
    return !shared ? "no_such_shares" : !total ? "too_little_memory" : "too_few";
}

static bool has_taken(const struct gpu_selection *selection, size_t position)
{
    for (size_t i = 0; i < selection->count; i++)
        if (selection->gpus[i] == position)
            return true;
    return false;
}

static bool has_taken_one_sharing(const struct search *search)
{
    for (size_t i = 0; i < search->selection->count; i++)
        if (search->node->gpus[search->selection->gpus[i]].facts.one_sharing)
            return true;
    return false;
}

static const char *why_not_now(const struct search *search, const struct gres_request_item *item,
                               const struct gpu *gpu)
{
    const struct gres_request *gres = search->gres;
    /* The same amount is a smaller part of a larger GPU. */
    if (gres->kind && !gres->span && item->count <= capacity(gres, gpu) &&
        !is_allowed(search, gpu_part(item->count, capacity(gres, gpu))))
        return OVER_LIMIT;
    bool books = gres_request_books(gres);
    bool second_sharing = gres->kind && gpu->facts.one_sharing && has_taken_one_sharing(search);
    if (search->ideal)
        return second_sharing ? "one_sharing" : NULL;
    struct availability availability = availability_in(search, gpu);
    const char *obstacle =
        filter_obstacle(availability, filter_judge(&gres->filter, gpu, search->status));
    if (obstacle)
        return obstacle;
    if (!gres->kind && availability.state != PB__STATE__STATE_FREE)
        return availability_word(availability);
    if (search->status->age_ms + gpu->facts.use.extra_age_ms > gres->max_age_ms)
        return "too_old";
    if (books)
        return availability.shares < item->count ? "too_little_free_memory" : NULL;
    return second_sharing || (gres->kind && !availability.shares) ? "one_sharing" : NULL;
}

/* That others hold GPUs is the least telling reason. Otherwise the alphabet decides, so that the
 * word does not depend on which of a node's GPUs is which. */
static void note_obstacle(struct candidates *candidates, const char *obstacle, bool held)
{
    if (candidates->obstacle &&
        (held == candidates->obstacle_is_held ? strcmp(obstacle, candidates->obstacle) >= 0 : held))
        return;
    candidates->obstacle = obstacle;
    candidates->obstacle_is_held = held;
}

/* Bookings fill one GPU before the next, and go beside a program without a claim only if need be.
 */
static int booking_rank(const struct gpu *gpu)
{
    return gpu->facts.booked_bytes || gpu->facts.booked_bytes_planned ? 0
                                                                      : 1 + gpu->facts.use.in_use;
}

static bool goes_before(const struct gres_request *gres, const struct gpu *a, const struct gpu *b)
{
    if (gres->kind && gres->least_loaded && free_part(gres, a) != free_part(gres, b))
        return free_part(gres, a) > free_part(gres, b);
    if (gres_request_books(gres) && booking_rank(a) != booking_rank(b))
        return booking_rank(a) < booking_rank(b);
    return a->index < b->index;
}

static void find_candidates(const struct search *search, const struct gres_request_item *item,
                            struct candidates *out)
{
    const struct gres_request *gres = search->gres;
    const struct gpu *gpus = search->node->gpus;
    out->count = 0;
    out->obstacle = NULL;
    for (size_t i = 0; i < search->node->n_gpus; i++) {
        const struct gpu *gpu = &gpus[i];
        if (!gpu->facts.configured || !capacity(gres, gpu) || is_too_small(gres, gpu) ||
            !gres_request_takes(gres, item, search->node, gpu) || has_taken(search->selection, i))
            continue;
        const char *obstacle = why_not_now(search, item, gpu);
        if (obstacle) {
            note_obstacle(out, obstacle, gpu_is_held(gpu));
            continue;
        }
        size_t at = out->count++;
        for (; at && goes_before(gres, gpu, &gpus[out->gpus[at - 1]]); at--)
            out->gpus[at] = out->gpus[at - 1];
        out->gpus[at] = (uint16_t)i;
    }
}

static void take(const struct search *search, uint16_t position, uint64_t shares)
{
    struct gpu_selection *selection = search->selection;
    const struct gpu *gpus = search->node->gpus;
    if (shares && !selection->count)
        selection->free_part = free_part(search->gres, &gpus[position]);
    size_t at = selection->count++;
    for (; at && gpus[selection->gpus[at - 1]].index > gpus[position].index; at--) {
        selection->gpus[at] = selection->gpus[at - 1];
        selection->shares[at] = selection->shares[at - 1];
    }
    selection->gpus[at] = position;
    selection->shares[at] = shares;
}

static bool take_whole(const struct search *search, struct candidates *candidates, uint64_t count)
{
    if (candidates->count < count)
        return false;
    if (search->gres->near)
        topology_gather(search->node, candidates->gpus, candidates->count, count);
    search->selection->free_part = (double)candidates->count / (double)search->node->n_gpus;
    for (size_t i = 0; i < count; i++)
        take(search, candidates->gpus[i], 0);
    return true;
}

static bool take_shares(const struct search *search, struct candidates *candidates, uint64_t count)
{
    const struct gpu *gpus = search->node->gpus;
    uint64_t total = 0;
    bool gathers = search->gres->span;
    for (size_t i = 0; i < candidates->count; i++) {
        const struct gpu *gpu = &gpus[candidates->gpus[i]];
        if (shares_left(search, gpu) >= count) {
            take(search, candidates->gpus[i], count);
            return true;
        }
        total += shares_left(search, gpu);
        gathers = gathers && !gpu->facts.one_sharing;
    }
    if (total >= count && !gathers && !candidates->obstacle)
        candidates->obstacle = "fragmented";
    if (total < count || !gathers)
        return false;

    for (size_t i = 0; count && i < candidates->count; i++) {
        uint64_t left = shares_left(search, &gpus[candidates->gpus[i]]),
                 part = left < count ? left : count;
        take(search, candidates->gpus[i], part);
        count -= part;
    }
    return true;
}

/* Types in a list can overlap, so the item with the fewest candidates is served first. */
static size_t find_hardest(const struct search *search, const bool *served)
{
    size_t hardest = 0, fewest = SIZE_MAX;
    for (size_t i = 0; search->gres->n_items > 1 && i < search->gres->n_items; i++) {
        struct candidates candidates;
        find_candidates(search, &search->gres->items[i], &candidates);
        if (!served[i] && candidates.count < fewest) {
            hardest = i;
            fewest = candidates.count;
        }
    }
    return hardest;
}

/* Returns why not, or NULL. */
static const char *take_all(const struct search *search)
{
    const struct gres_request *gres = search->gres;
    bool served[MAX_REQUEST_ITEMS] = {0};
    struct gpu_selection *selection = search->selection;
    selection->count = 0;
    if (!is_allowed(search, gres->needs.gpus * WHOLE_GPU))
        return OVER_LIMIT;
    for (size_t left = gres->n_items; left; left--) {
        size_t i = find_hardest(search, served);
        struct candidates candidates;
        served[i] = true;
        find_candidates(search, &gres->items[i], &candidates);
        if (!(gres->kind ? take_shares : take_whole)(search, &candidates, gres->items[i].count))
            return candidates.obstacle ? candidates.obstacle : "shared";
    }
    uint64_t part = 0;
    for (size_t i = 0; gres->kind && gres->allowance.limited && i < selection->count; i++)
        part +=
            gpu_part(selection->shares[i], capacity(gres, &search->node->gpus[selection->gpus[i]]));
    return is_allowed(search, part) ? NULL : OVER_LIMIT;
}

void select_gpus(struct node *node, const struct node_status *status,
                 const struct gres_request *gres, struct gpu_selection *out)
{
    struct search search = {node, status, gres, out, .ideal = true};
    out->refusal = NULL;
    for (size_t i = 0; i < gres->n_items && !out->refusal; i++)
        out->refusal = why_never(&search, &gres->items[i]);
    const char *refusal =
        !out->refusal && (gres->n_items > 1 || gres->allowance.limited) ? take_all(&search) : NULL;
    if (refusal)
        out->refusal = strcmp(refusal, OVER_LIMIT) == 0 ? OVER_LIMIT : "too_few";
    out->never = out->refusal != NULL;

    search.ideal = false;
    if (!out->never)
        out->refusal = take_all(&search);
}

void select_gpus_mark_usable(struct node *node, const struct node_status *status,
                             const struct gres_request *gres, bool *usable)
{
    struct gpu_selection none;
    none.count = 0;
    const struct search search = {node, status, gres, &none, .ideal = false};
    memset(usable, 0, node->n_gpus * sizeof(*usable));
    for (const struct gres_request_item *item = gres->items; item < gres->items + gres->n_items;
         item++) {
        struct candidates candidates;
        find_candidates(&search, item, &candidates);
        for (size_t i = 0; i < candidates.count; i++) {
            const struct gpu *gpu = &node->gpus[candidates.gpus[i]];
            usable[candidates.gpus[i]] |=
                !gres->kind || gres->span || capacity(gres, gpu) >= item->count;
        }
    }
}
