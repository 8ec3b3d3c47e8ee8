#include "core/offer.h"

#include "core/nearness.h"
#include "core/obstacle.h"

/* The rows that could serve one item, in the order in which they are tried. */
struct candidates {
    uint16_t rows[MAX_DEVICES];
    size_t count;
    const char *obstacle; /* Of a row that would be among them but for that. */
};

struct search {
    struct node *node;
    const struct standing *standing;
    const char *obstacle;
    const struct demand *demand;
    struct offer *offer;
    bool ideal; /* As if every GPU were healthy and free. */
};

static uint64_t capacity(const struct demand *demand, const struct row *row)
{
    return demand->kind ? row_shares(row, demand->kind) : 1;
}

static uint64_t shares_left(const struct search *search, const struct row *row)
{
    return row->shares - (search->ideal ? 0 : row->shares_used);
}

static double free_part(const struct row *row)
{
    return (double)(row->shares - row->shares_used) / (double)row->shares;
}

/* Why the node could never give the item, or NULL. */
static const char *why_never(const struct search *search, const struct demand_item *item)
{
    const struct demand *demand = search->demand;
    const struct node *node = search->node;
    uint64_t wanted_bytes = demand->filter.given->min_free_memory_bytes, total = 0, largest = 0;
    bool any = false, typed = false, shared = false, gathers = !demand->kind || demand->span;
    for (const struct row *row = node->rows; row < node->rows + node->n_rows; row++) {
        any = any || row->configured;
        if (!row->configured || !demand_takes(demand, item, row))
            continue;
        typed = true;
        shared = shared || capacity(demand, row);
        if (row->has_memory_bytes && row->memory_bytes < wanted_bytes)
            continue;
        total += capacity(demand, row);
        largest = capacity(demand, row) > largest ? capacity(demand, row) : largest;
        gathers = gathers && !(demand->kind && row->one_sharing);
    }
    if ((gathers ? total : largest) >= item->count)
        return NULL;
    return !any      ? "no_gpus"
           : !typed  ? "other_type"
           : !shared ? "no_such_shares"
           : !total  ? "too_little_memory"
                     : "too_few";
}

static bool has_taken(const struct offer *offer, size_t position)
{
    for (size_t i = 0; i < offer->count; i++)
        if (offer->rows[i] == position)
            return true;
    return false;
}

/* With one_sharing, the only row that can give shares, if there is such a row yet. */
static const struct row *sharing_row(const struct search *search)
{
    const struct node *node = search->node;
    for (size_t i = 0; search->demand->kind && i < node->n_rows; i++)
        if (node->rows[i].one_sharing && (node->rows[i].shares_used || has_taken(search->offer, i)))
            return &node->rows[i];
    return NULL;
}

static const char *why_not_now(const struct search *search, const struct row *row,
                               const struct row *sharing)
{
    const struct demand *demand = search->demand;
    if (search->ideal)
        return row->one_sharing && demand->kind && search->offer->count ? "one_sharing" : NULL;
    const char *obstacle = row_obstacle(row, search->standing, search->obstacle,
                                        filter_judge(&demand->filter, row, search->standing));
    if (obstacle)
        return obstacle;
    if (!demand->kind && row->shares_used)
        return "shared";
    if (search->standing->age_ms + row->extra_age_ms > demand->max_age_ms)
        return "too_old";
    return sharing && row != sharing ? "one_sharing" : NULL;
}

static bool goes_before(const struct demand *demand, const struct row *a, const struct row *b)
{
    if (demand->kind && demand->least_loaded && free_part(a) != free_part(b))
        return free_part(a) > free_part(b);
    return a->index < b->index;
}

static void find_candidates(const struct search *search, const struct demand_item *item,
                            struct candidates *out)
{
    const struct demand *demand = search->demand;
    const struct row *rows = search->node->rows, *sharing = sharing_row(search);
    out->count = 0;
    out->obstacle = NULL;
    for (size_t i = 0; i < search->node->n_rows; i++) {
        const struct row *row = &rows[i];
        if (!row->configured || !capacity(demand, row) || !demand_takes(demand, item, row) ||
            has_taken(search->offer, i))
            continue;
        const char *obstacle = why_not_now(search, row, sharing);
        if (obstacle) {
            /* That others hold GPUs is the least telling reason. */
            if (!out->obstacle || (!row->held_whole && !row->shares_used))
                out->obstacle = obstacle;
            continue;
        }
        size_t at = out->count++;
        for (; at && goes_before(demand, row, &rows[out->rows[at - 1]]); at--)
            out->rows[at] = out->rows[at - 1];
        out->rows[at] = (uint16_t)i;
    }
}

static void take(const struct search *search, uint16_t position, uint64_t shares)
{
    struct offer *offer = search->offer;
    const struct row *rows = search->node->rows;
    if (shares && !offer->count)
        offer->free_part = free_part(&rows[position]);
    size_t at = offer->count++;
    for (; at && rows[offer->rows[at - 1]].index > rows[position].index; at--) {
        offer->rows[at] = offer->rows[at - 1];
        offer->shares[at] = offer->shares[at - 1];
    }
    offer->rows[at] = position;
    offer->shares[at] = shares;
}

static bool take_whole(const struct search *search, struct candidates *candidates, uint64_t count)
{
    if (candidates->count < count)
        return false;
    if (search->demand->near)
        gather_near(search->node, candidates->rows, candidates->count, count);
    search->offer->free_part = (double)candidates->count / (double)search->node->n_rows;
    for (size_t i = 0; i < count; i++)
        take(search, candidates->rows[i], 0);
    return true;
}

static bool take_shares(const struct search *search, struct candidates *candidates, uint64_t count)
{
    const struct row *rows = search->node->rows;
    uint64_t total = 0;
    bool gathers = search->demand->span;
    for (size_t i = 0; i < candidates->count; i++) {
        const struct row *row = &rows[candidates->rows[i]];
        if (shares_left(search, row) >= count) {
            take(search, candidates->rows[i], count);
            return true;
        }
        total += shares_left(search, row);
        gathers = gathers && !row->one_sharing;
    }
    if (total >= count && !gathers && !candidates->obstacle)
        candidates->obstacle = "fragmented";
    if (total < count || !gathers)
        return false;

    for (size_t i = 0; count && i < candidates->count; i++) {
        uint64_t left = shares_left(search, &rows[candidates->rows[i]]),
                 part = left < count ? left : count;
        take(search, candidates->rows[i], part);
        count -= part;
    }
    return true;
}

/* Types in a list can overlap, so the item with the fewest candidates is served first. */
static size_t find_hardest(const struct search *search, const bool *served)
{
    size_t hardest = 0, fewest = SIZE_MAX;
    for (size_t i = 0; search->demand->n_items > 1 && i < search->demand->n_items; i++) {
        struct candidates candidates;
        find_candidates(search, &search->demand->items[i], &candidates);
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
    const struct demand *demand = search->demand;
    bool served[MAX_DEMAND_ITEMS] = {0};
    search->offer->count = 0;
    for (size_t left = demand->n_items; left; left--) {
        size_t i = find_hardest(search, served);
        struct candidates candidates;
        served[i] = true;
        find_candidates(search, &demand->items[i], &candidates);
        if (!(demand->kind ? take_shares : take_whole)(search, &candidates, demand->items[i].count))
            return candidates.obstacle ? candidates.obstacle : "shared";
    }
    return NULL;
}

void make_offer(struct node *node, const struct standing *standing, const char *obstacle,
                const struct demand *demand, struct offer *out)
{
    struct search search = {node, standing, obstacle, demand, out, .ideal = true};
    out->refusal = NULL;
    for (size_t i = 0; i < demand->n_items && !out->refusal; i++)
        out->refusal = why_never(&search, &demand->items[i]);
    if (!out->refusal && demand->n_items > 1 && take_all(&search))
        out->refusal = "too_few";
    out->never = out->refusal != NULL;

    search.ideal = false;
    if (!out->never)
        out->refusal = take_all(&search);
}
