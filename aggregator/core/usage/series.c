#include "core/usage/series.h"

#include "core/usage/varint.h"
#include "wire/load.h"

#include <math.h>

#define MEMORY_UNIT (16 * MIB)

static const size_t columns[] = {
    offsetof(struct series_point, gpu),       offsetof(struct series_point, time_s),
    offsetof(struct series_point, covered_s), offsetof(struct series_point, half_percents),
    offsetof(struct series_point, watts),     offsetof(struct series_point, memory),
};

static int64_t *cell(struct series_point *point, size_t column)
{
    return (int64_t *)(void *)((char *)point + columns[column]);
}

static int64_t rounded_ratio(uint64_t sum, uint64_t count)
{
    return count ? (int64_t)((sum + count / 2) / count) : -1;
}

struct series_point series_point_of(int64_t gpu, const struct card_sample *sample)
{
    int64_t covered_s = rounded_ratio(sample->covered_ms, 1000);
    return (struct series_point){
        .gpu = gpu,
        .time_s = sample->step_start / 1000,
        .covered_s = covered_s ? covered_s : 1,
        .half_percents = rounded_ratio(2 * sample->percent_ms, sample->load_ms),
        .watts = rounded_ratio(sample->watt_ms, sample->power_ms),
        .memory = sample->peak_memory ? rounded_ratio(sample->peak_memory - 1, MEMORY_UNIT) : -1,
    };
}

/* Column by column, each value as its difference from the one before. */
struct bytes series_encode(struct arena *arena, struct series_points points)
{
    uint8_t *start =
        arena_alloc_raw(arena, (1 + points.count * ARRAY_LEN(columns)) * VARINT_MAX_BYTES);
    uint8_t *at = varint_put(start, (int64_t)points.count);
    for (size_t c = 0; c < ARRAY_LEN(columns); c++)
        for (size_t i = 0; i < points.count; i++)
            at = varint_put(at,
                            *cell(&points.items[i], c) - (i ? *cell(&points.items[i - 1], c) : 0));
    return (struct bytes){start, (size_t)(at - start)};
}

bool series_decode(struct arena *arena, struct bytes bytes, struct series_points *out)
{
    out->count = (size_t)varint_take(&bytes);
    if (out->count > bytes.size)
        return false;
    out->items = arena_alloc_raw(arena, out->count * sizeof(*out->items));
    for (size_t c = 0; c < ARRAY_LEN(columns); c++) {
        int64_t value = 0;
        for (size_t i = 0; i < out->count; i++) {
            value += varint_take(&bytes);
            if (value < -1 || value > (int64_t)1 << 39)
                return false;
            *cell(&out->items[i], c) = value;
        }
    }
    return bytes.data != NULL;
}

void series_step_add_point(struct series_step *step, const struct series_point *point)
{
    double weight = (double)point->covered_s;
    step->gpus = 1;
    step->covered_s += weight;
    if (point->half_percents >= 0) {
        step->percent_s += weight * (double)point->half_percents / 2;
        step->load_s += weight;
    }
    if (point->watts >= 0) {
        step->watt_s += weight * (double)point->watts;
        step->power_s += weight;
    }
    if (point->memory >= 0 && (uint64_t)point->memory * MEMORY_UNIT >= step->peak_memory)
        step->peak_memory = (uint64_t)point->memory * MEMORY_UNIT + 1;
}

void series_step_add_card(struct series_step *all, const struct series_step *card)
{
    all->percent_s += card->percent_s;
    all->load_s += card->load_s;
    all->watt_s += card->watt_s;
    all->power_s += card->power_s;
    all->covered_s += card->covered_s;
    all->peak_memory = card->peak_memory > all->peak_memory ? card->peak_memory : all->peak_memory;
    all->gpus += card->gpus;
}

void series_step_describe(const struct series_step *step, int64_t step_ms, Pb__HistoryPoint *out)
{
    if (step->load_s > 0)
        PB_SET(out, busy_percent, load_round_percent(step->percent_s / step->load_s));
    if (step->power_s > 0)
        PB_SET(out, power_watts, round(step->watt_s / step->power_s));
    if (step->peak_memory)
        PB_SET(out, memory_used_bytes, step->peak_memory - 1);
    PB_SET(out, measured_percent,
           load_round_percent(100 * 1000 * step->covered_s / step->gpus / (double)step_ms));
}
