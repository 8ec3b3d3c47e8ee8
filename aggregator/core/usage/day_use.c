#include "core/usage/day_use.h"

#include "core/usage/varint.h"

#include <math.h>

#define ROUNDING_MS 2 /* A point that is this close to a straight line says nothing. */

_Static_assert((DAY_USE_POINTS * (N_SUMS + 1) + 8) * VARINT_MAX_BYTES <= DAY_USE_MAX_BYTES,
               "any day_use fits its buffer");

static uint64_t part_of(uint64_t sum, int64_t part_ms, int64_t whole_ms)
{
    return part_ms >= whole_ms ? sum : (uint64_t)((double)sum * (double)part_ms / (double)whole_ms);
}

struct use_sums use_sums_split(struct use_sums *sums, int64_t part_ms, int64_t whole_ms)
{
    struct use_sums part;
    for (size_t i = 0; i < N_SUMS; i++) {
        part.of[i] = part_of(sums->of[i], part_ms, whole_ms);
        sums->of[i] -= part.of[i];
    }
    return part;
}

/* The position of the first point that is not before `time`. */
static size_t find_point(const struct day_use *use, wall_ms time)
{
    size_t i = use->n_points;
    while (i && use->points[i - 1].time >= time)
        i--;
    return i;
}

static struct use_sums sums_at(const struct day_use *use, wall_ms time)
{
    size_t next = find_point(use, time);
    if (!next)
        return (struct use_sums){0};
    const struct curve_point *a = &use->points[next - 1], *b = a + 1;
    struct use_sums sums = a->sums;
    for (size_t i = 0; next < use->n_points && i < N_SUMS; i++)
        sums.of[i] += part_of(b->sums.of[i] - a->sums.of[i], time - a->time, b->time - a->time);
    return sums;
}

struct use_sums day_use_between(const struct day_use *use, wall_ms since, wall_ms until)
{
    struct use_sums before = sums_at(use, since), sums = sums_at(use, until);
    for (size_t i = 0; i < N_SUMS; i++)
        sums.of[i] -= before.of[i];
    return sums;
}

/* Makes sure of a point at that time, without changing the curve's shape. */
static size_t add_point(struct day_use *use, wall_ms time)
{
    size_t at = find_point(use, time);
    if (at < use->n_points && use->points[at].time == time)
        return at;
    struct curve_point point = {time, sums_at(use, time)};
    memmove(&use->points[at + 1], &use->points[at], (use->n_points++ - at) * sizeof(point));
    use->points[at] = point;
    return at;
}

/* The most that any time would be misplaced if this point were gone. */
static double error_without(const struct curve_point *point)
{
    const struct curve_point *a = point - 1, *b = point + 1;
    double along = (double)(point->time - a->time) / (double)(b->time - a->time), most = 0;
    for (size_t i = 0; i <= SUM_IDLE_MS; i++) {
        double error = fabs((double)(point->sums.of[i] - a->sums.of[i]) -
                            along * (double)(b->sums.of[i] - a->sums.of[i]));
        most = error > most ? error : most;
    }
    return most;
}

static void remove_point(struct day_use *use, size_t at)
{
    memmove(&use->points[at], &use->points[at + 1], (--use->n_points - at) * sizeof(*use->points));
}

/* The error of a mean that starts at a point shrinks with the point's age. */
static size_t least_telling_point(const struct day_use *use)
{
    size_t least = 1;
    double least_cost = INFINITY;
    for (size_t i = 1; i + 1 < use->n_points; i++) {
        const struct curve_point *point = &use->points[i];
        double cost = error_without(point) / (double)(day_use_last(use)->time - point->time);
        if (cost < least_cost) {
            least = i;
            least_cost = cost;
        }
    }
    return least;
}

void day_use_add(struct day_use *use, wall_ms from, wall_ms to, const struct use_sums *sums)
{
    to = to > from ? to : from + 1;
    size_t first = add_point(use, from);
    add_point(use, to);
    for (struct curve_point *point = &use->points[first + 1]; point <= day_use_last(use); point++)
        for (size_t i = 0; i < N_SUMS; i++)
            point->sums.of[i] += part_of(sums->of[i], point->time - from, to - from);

    if (first && error_without(&use->points[first]) <= ROUNDING_MS)
        remove_point(use, first);
    while (use->n_points > DAY_USE_POINTS)
        remove_point(use, least_telling_point(use));
}

/* The time, and the time held, watched and measured, are mostly equal. So each of the last three is
 * stored as its difference from the one before. */
static uint8_t *put_point(uint8_t *at, const struct curve_point *point,
                          const struct curve_point *base)
{
    int64_t before = point->time - base->time;
    at = varint_put(at, before);
    for (size_t i = 0; i < N_SUMS; i++) {
        int64_t rise = (int64_t)(point->sums.of[i] - base->sums.of[i]);
        at = varint_put(at, i <= SUM_MEASURED_MS ? rise - before : rise);
        before = rise;
    }
    return at;
}

static bool take_point(struct bytes *bytes, struct curve_point *point,
                       const struct curve_point *base)
{
    int64_t before = varint_take(bytes);
    bool rises = before > 0;
    point->time = base->time + before;
    for (size_t i = 0; i < N_SUMS; i++) {
        before = varint_take(bytes) + (i <= SUM_MEASURED_MS ? before : 0);
        rises = rises && before >= 0;
        point->sums.of[i] = base->sums.of[i] + (uint64_t)before;
    }
    return rises && bytes->data;
}

/* The totals come first, so that a reader who needs no more can stop there. */
struct bytes day_use_encode(const struct day_use *use, uint8_t buffer[DAY_USE_MAX_BYTES])
{
    const struct card_sums *card = &use->card;
    const uint64_t numbers[] = {(uint64_t)use->points->time,
                                use->n_points,
                                use->shares,
                                card->clock_mhz_ms,
                                card->clock_ms,
                                card->watt_ms,
                                card->power_ms,
                                card->peak_memory};
    uint8_t *at = buffer;
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        at = varint_put(at, (int64_t)numbers[i]);
    at = put_point(at, day_use_last(use), use->points);
    for (size_t i = 1; i + 1 < use->n_points; i++)
        at = put_point(at, &use->points[i], &use->points[i - 1]);
    return (struct bytes){buffer, (size_t)(at - buffer)};
}

bool day_use_decode(struct bytes bytes, wall_ms since, wall_ms until, struct day_use *out)
{
    struct card_sums *card = &out->card;
    out->points[0] = (struct curve_point){.time = varint_take(&bytes)};
    uint64_t count;
    uint64_t *numbers[] = {&count,         &out->shares,    &card->clock_mhz_ms, &card->clock_ms,
                           &card->watt_ms, &card->power_ms, &card->peak_memory};
    for (size_t i = 0; i < ARRAY_LEN(numbers); i++)
        *numbers[i] = (uint64_t)varint_take(&bytes);
    struct curve_point last;
    if (!take_point(&bytes, &last, out->points) || count < 2 || count > DAY_USE_POINTS)
        return false;

    wall_ms first = out->points->time;
    bool cut = (first < since && since < last.time) || (first < until && until < last.time);
    out->n_points = cut || since > until ? count : 2;
    for (size_t i = 1; i + 1 < out->n_points; i++)
        if (!take_point(&bytes, &out->points[i], &out->points[i - 1]))
            return false;
    out->points[out->n_points - 1] = last;
    const struct curve_point *before = day_use_last(out) - 1;
    for (size_t i = 0; i < N_SUMS; i++)
        if (before->sums.of[i] > last.sums.of[i])
            return false;
    return before->time < last.time;
}
