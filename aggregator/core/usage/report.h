/* Groups past use into the rows of a report. It sums whole numbers, so any grouping of the same use
 * has the same total. */
#pragma once
#include "core/usage/records.h"

enum report_field {
    BY_USER = 1 << 0,
    BY_ACCOUNT = 1 << 1,
    BY_PARTITION = 1 << 2,
    BY_TYPE = 1 << 3,
    BY_NODE = 1 << 4,
    BY_JOB = 1 << 5,
    BY_DAY = 1 << 6,
    BY_OWNER = BY_USER | BY_ACCOUNT | BY_PARTITION,
};

#define REPORT_MAX_ROWS 100000

/* Reads what the request groups and sorts by. Fails with ERR_INVALID. */
MUST_USE bool report_read_request(struct arena *arena, const Pb__ReportRequest *request,
                                  unsigned *by, size_t *sort_by, struct error *err);

/* What a row is about. Texts are borrowed, and need be set only if they are grouped by. */
struct report_key {
    const struct use_owner *owner;
    const char *node, *type;
    int64_t day, run;
};

struct report_group {
    struct report_key key;
    struct use_sums sums, capacity;
    uint64_t unclaimed_ms;
    uint32_t jobs;
    wall_ms last_seen;
    double rank; /* What it is sorted by. */
};

/* Starts zeroed, but for the first three. */
struct use_report {
    struct arena *arena;
    unsigned by;
    bool selects_owners; /* Only some people's use is given, so there is no capacity for it. */

    struct report_group total, **groups;
    size_t n_groups;
    bool any_simulated;
    struct hash_map by_key, counted;
};

/* The group of this key, or NULL if it is about capacity and the rows are about people. */
struct report_group *report_find_group(struct use_report *report, const struct report_key *key);

/* `group` may be the total, or NULL. */
void report_add(struct use_report *report, struct report_group *group,
                const struct use_owner *owner, const struct use_sums *sums);
void report_count_run(struct use_report *report, struct report_group *group,
                      int64_t run); /* Once. */

/* By day if there are days, and then the largest first. */
void report_sort(struct use_report *report, size_t sort_by);

/* Leaves the job, the day and the times to the caller. */
Pb__ReportRow *report_describe(const struct use_report *report, const struct report_group *group);

double use_hours(const struct use_sums *sums, enum use_sum which);

/* Sets the fields that Usage and ReportRow have in common. */
#define USE_DESCRIBE(message, sums)                                                                \
    do {                                                                                           \
        PB_SET(message, gpu_hours, use_hours(sums, SUM_HELD_MS));                                  \
        PB_SET(message, measured_hours, use_hours(sums, SUM_MEASURED_MS));                         \
        PB_SET(message, busy_hours, use_hours(sums, SUM_BUSY_MS));                                 \
        PB_SET(message, idle_hours, use_hours(sums, SUM_IDLE_MS));                                 \
        (message)->energy_kwh = (double)(sums)->of[SUM_JOULES] / JOULES_PER_KWH;                   \
        (message)->has_energy_kwh = (sums)->of[SUM_JOULES] > 0;                                    \
        (message)->has_mean_busy_percent =                                                         \
            use_percent(sums, SUM_BUSY_MS, SUM_MEASURED_MS, &(message)->mean_busy_percent);        \
    } while (0)

/* One sum as a percentage of another, rounded to a tenth. False if the other is 0. */
bool use_percent(const struct use_sums *sums, enum use_sum part, enum use_sum whole, double *out);
