/* What one run of a job did on one GPU on one day. Beside its totals it has a curve: the sums so
 * far, at some moments. That tells how much of it falls in any period, however the period cuts the
 * day. The curve keeps the moments at which the load changed most, and favours recent ones. */
#pragma once
#include "core/usage/records.h"

#define DAY_USE_POINTS 24
#define DAY_USE_MAX_BYTES 2048

struct curve_point {
    wall_ms time;
    struct use_sums sums;
};

/* Starts zeroed. */
struct day_use {
    uint64_t shares;
    struct card_sums card;
    size_t n_points;
    struct curve_point points[DAY_USE_POINTS + 2]; /* In order. The first has no sums yet. */
};

/* The sums are spread evenly from `from` to `to`, which may be anywhere in the curve. */
void day_use_add(struct day_use *use, wall_ms from, wall_ms to, const struct use_sums *sums);

static inline const struct curve_point *day_use_last(const struct day_use *use)
{
    return &use->points[use->n_points - 1];
}

/* Periods that meet add up exactly. */
struct use_sums day_use_between(const struct day_use *use, wall_ms since, wall_ms until);

struct bytes day_use_encode(const struct day_use *use, uint8_t buffer[DAY_USE_MAX_BYTES]);

/* False if the bytes are damaged. If the period from `since` to `until` does not cut the curve, it
 * is given just its two ends, which is much faster. WHOLE_CURVE stands for a period that cuts all.
 */
#define WHOLE_CURVE INT64_MAX, INT64_MIN
MUST_USE bool day_use_decode(struct bytes bytes, wall_ms since, wall_ms until, struct day_use *out);

/* Removes from `sums` what belongs to the first `part_ms` of `whole_ms`, and returns that. */
struct use_sums use_sums_split(struct use_sums *sums, int64_t part_ms, int64_t whole_ms);
