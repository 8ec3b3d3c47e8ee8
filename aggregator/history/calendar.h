/* Days, and times as people write them. A day is one of the aggregator's time zone, numbered from
 * 1 January 1970. */
#pragma once
#include "core/core.h"

struct calendar_day {
    int64_t number;
    wall_ms start, end; /* The end is the next day's start. */
};

wall_ms calendar_now(void);
struct calendar_day calendar_day_of(wall_ms time);

char *calendar_format_day(struct arena *arena, int64_t number); /* "2026-03-01" */
char *calendar_format_time(struct arena *arena, wall_ms time);  /* RFC 3339, in UTC. */
char *calendar_zone(struct arena *arena, wall_ms time);

/* A duration before `now`, a date, or a date and a time. Fails with ERR_INVALID. */
MUST_USE bool calendar_parse(const char *text, wall_ms now, wall_ms *out, struct error *err);
