#include "history/calendar.h"

#include "base/units.h"

#include <ctype.h>
#include <time.h>

wall_ms calendar_now(void)
{
    return (wall_ms)clock_unix_ms();
}

static struct tm local_parts(wall_ms time)
{
    struct tm parts = {0};
    localtime_r(&(time_t){time / 1000}, &parts);
    return parts;
}

static int64_t day_number(wall_ms time)
{
    return (time / 1000 + local_parts(time).tm_gmtoff) / (MS_PER_DAY / 1000);
}

/* Where the clocks change at midnight, a day may start at one o'clock, or have two midnights. So
 * its start is searched for, unless the offset at `near` gives it. */
static wall_ms start_of_day(int64_t number, wall_ms near)
{
    wall_ms guess = number * MS_PER_DAY - 1000 * local_parts(near).tm_gmtoff;
    wall_ms reach = day_number(guess) >= number && day_number(guess - 1) < number ? 0 : MS_PER_DAY;
    wall_ms before = guess - reach - 1, within = guess + reach;
    while (within - before > 1) {
        wall_ms middle = before + (within - before) / 2;
        *(day_number(middle) < number ? &before : &within) = middle;
    }
    return within;
}

struct calendar_day calendar_day_of(wall_ms time)
{
    int64_t number = day_number(time);
    wall_ms start = start_of_day(number, time), end = start_of_day(number + 1, time);
    return (struct calendar_day){number, start < time ? start : time, end > time ? end : time + 1};
}

static char *format_utc(struct arena *arena, wall_ms time, bool with_time)
{
    char text[40] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){time / 1000}, &parts))
        strftime(text, sizeof(text), with_time ? "%FT%TZ" : "%F", &parts);
    return arena_strdup(arena, text);
}

char *calendar_format_day(struct arena *arena, int64_t number)
{
    return format_utc(arena, number * MS_PER_DAY, false);
}

char *calendar_format_time(struct arena *arena, wall_ms time)
{
    return format_utc(arena, time, true);
}

char *calendar_zone(struct arena *arena, wall_ms time)
{
    return arena_strdup(arena, local_parts(time).tm_zone);
}

static const char *take_time_of_day(const char *text, struct tm *parts, wall_ms *fraction_ms)
{
    const char *rest = strptime(text, "%H:%M", parts);
    rest = rest && *rest == ':' ? strptime(rest, ":%S", parts) : rest;
    if (rest && *rest == '.')
        for (wall_ms unit = 100; isdigit((unsigned char)*++rest); unit /= 10)
            *fraction_ms += unit * (*rest - '0');
    return rest;
}

static bool parse_date(const char *text, wall_ms *out)
{
    struct tm parts = {.tm_isdst = -1};
    wall_ms fraction_ms = 0;
    const char *rest = strptime(text, "%Y-%m-%d", &parts);
    bool timed = rest && *rest && strchr("Tt ", *rest);
    rest = timed ? take_time_of_day(rest + 1, &parts, &fraction_ms) : rest;
    bool zoned = timed && rest && *rest;
    rest = zoned ? strptime(rest, "%z", &parts) : rest;
    /* timegm turns 30 February into a day of March. */
    struct tm checked = parts;
    checked.tm_hour = checked.tm_sec = 0;
    wall_ms as_utc =
        1000 * timegm(&checked) + 1000 * (wall_ms)(3600 * parts.tm_hour + parts.tm_sec);
    if (!rest || *rest || checked.tm_mday != parts.tm_mday || parts.tm_year < 70)
        return false;
    *out = zoned   ? as_utc - 1000 * parts.tm_gmtoff + fraction_ms
           : timed ? 1000 * mktime(&parts) + fraction_ms
                   : start_of_day(as_utc / MS_PER_DAY, as_utc);
    return true;
}

bool calendar_parse(const char *text, wall_ms now, wall_ms *out, struct error *err)
{
    mono_ns duration = 0;
    if (strcmp(text, "now") == 0 || parse_duration(text, 0, 36500 * DAY, &duration, err)) {
        *out = now > duration / MILLISECOND ? now - duration / MILLISECOND : 0;
        return true;
    }
    err->code = ERR_NONE;
    return parse_date(text, out) ||
           FAIL(err, ERR_INVALID,
                "'%.100s' is neither a duration such as 7d nor a date such as 2026-03-01 or "
                "2026-03-01T14:30",
                text);
}
