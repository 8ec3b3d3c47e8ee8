/* The series of the cards: how their points are stored, and how they are joined into longer steps.
 */
#pragma once
#include "core/usage/records.h"

/* One step of one card, rounded as it is stored. A figure is -1 if it is unknown. */
struct series_point {
    int64_t gpu; /* The number that the history has given to the card. */
    int64_t time_s, covered_s;
    int64_t half_percents, watts;
    int64_t memory; /* In units of 16 MiB. */
};

struct series_points {
    struct series_point *items;
    size_t count;
};

struct series_point series_point_of(int64_t gpu, const struct card_sample *sample);

/* The bytes compress best if each card's points are together, in order of time. */
struct bytes series_encode(struct arena *arena, struct series_points points);
MUST_USE bool series_decode(struct arena *arena, struct bytes bytes, struct series_points *out);

/* Sums up the points of one step of an answer, of one card or many. Starts zeroed. */
struct series_step {
    double percent_s, load_s, watt_s, power_s, covered_s;
    uint64_t peak_memory; /* Of the fullest card, in bytes, plus one. 0 if it is unknown. */
    uint32_t gpus;
};

void series_step_add_point(struct series_step *step, const struct series_point *point);
void series_step_add_card(struct series_step *all, const struct series_step *card);

/* Sets all of a point but its time. The step must have a card. */
void series_step_describe(const struct series_step *step, int64_t step_ms, Pb__HistoryPoint *out);
