#include "base/units.h"

#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

/* Reads digits with an optional fraction. strtod would also take signs, "nan" and exponents. */
static bool take_decimal(const char **cursor, double *out)
{
    const char *at = *cursor;
    double digits = 0, divisor = 1;
    bool seen = false;
    for (; isdigit((unsigned char)*at); at++, seen = true)
        digits = digits * 10 + (*at - '0');
    if (*at == '.' && isdigit((unsigned char)at[1]))
        for (at++; isdigit((unsigned char)*at); at++, seen = true, divisor *= 10)
            digits = digits * 10 + (*at - '0');
    *cursor = at + strspn(at, " ");
    *out = digits / divisor;
    return seen;
}

static bool take_time_unit(const char **cursor, mono_ns *out)
{
    static const struct {
        const char *name;
        mono_ns length;
    } units[] = {{"ms", MILLISECOND}, {"s", SECOND}, {"min", MINUTE},
                 {"m", MINUTE},       {"h", HOUR},   {"d", DAY}};
    for (size_t i = 0; i < ARRAY_LEN(units); i++) {
        const char *rest = text_after(*cursor, units[i].name);
        if (rest) {
            *cursor = rest;
            *out = units[i].length;
            return true;
        }
    }
    return false;
}

bool parse_duration(const char *text, mono_ns min, mono_ns max, mono_ns *out, struct error *err)
{
    const char *at = text;
    double total = 0;
    do {
        double number;
        mono_ns unit;
        if (!take_decimal(&at, &number) || !take_time_unit(&at, &unit))
            return FAIL(err, ERR_INVALID,
                        "'%s' is not a duration; write a number and a unit, as in 500ms, 2s or 10m",
                        text);
        total += number * (double)unit;
    } while (*at);

    total += 0.5;
    if (!(total >= (double)min && total < (double)max + 1)) {
        AUTO(arena) arena = arena_new();
        return FAIL(err, ERR_INVALID, "%s is out of range; it must be from %s to %s", text,
                    format_duration(arena, min), format_duration(arena, max));
    }
    *out = (mono_ns)total;
    return true;
}

static bool size_unit(const char *unit, uint64_t *out)
{
    static const char letters[] = "KMGT";
    *out = 1;
    if (strcasecmp(unit, "B") == 0)
        return true;
    const char *letter = *unit ? strchr(letters, toupper((unsigned char)*unit)) : NULL;
    if (!letter)
        return false;
    *out = KIB << (10 * (letter - letters));
    return !unit[1] || strcasecmp(unit + 1, "B") == 0 || strcasecmp(unit + 1, "iB") == 0;
}

bool parse_size(const char *text, uint64_t *out, struct error *err)
{
    const char *at = text;
    double number;
    uint64_t unit = 1;
    if (!take_decimal(&at, &number) || ((*at || number != 0) && !size_unit(at, &unit)))
        return FAIL(err, ERR_INVALID,
                    "'%s' is not a size; write a number and a unit, as in 512M or 40G", text);
    if (!(number * (double)unit < (double)INT64_MAX))
        return FAIL(err, ERR_INVALID, "%s is too large", text);
    *out = (uint64_t)(number * (double)unit);
    return true;
}

bool parse_percent(const char *text, double *out, struct error *err)
{
    const char *at = text;
    double number;
    if (!take_decimal(&at, &number) || (*at && strcmp(at, "%") != 0) || !(number <= 100))
        return FAIL(err, ERR_INVALID, "'%s' is not a percentage from 0 to 100", text);
    *out = number;
    return true;
}

bool parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *out, struct error *err)
{
    uint64_t number;
    if (!text_to_u64(text, 10, &number) || number < min || number > max)
        return FAIL(err, ERR_INVALID, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64,
                    text, min, max);
    *out = number;
    return true;
}

char *format_duration(struct arena *arena, mono_ns duration)
{
    if (duration < 100 * MILLISECOND)
        return arena_printf(arena, "%" PRId64 "ms", duration / MILLISECOND);
    if (duration < 10 * SECOND)
        return arena_printf(arena, "%.1fs", (double)duration / SECOND);
    if (duration < 2 * MINUTE)
        return arena_printf(arena, "%" PRId64 "s", duration / SECOND);
    if (duration < HOUR)
        return arena_printf(arena, "%" PRId64 "m", duration / MINUTE);
    if (duration < 2 * DAY)
        return arena_printf(arena, "%" PRId64 "h%02" PRId64 "m", duration / HOUR,
                            duration % HOUR / MINUTE);
    return arena_printf(arena, "%" PRId64 "d", duration / DAY);
}

char *format_duration_ms(struct arena *arena, uint64_t duration_ms)
{
    const uint64_t longest_ms = INT64_MAX / MILLISECOND;
    return format_duration(arena, (mono_ns)(duration_ms < longest_ms ? duration_ms : longest_ms) *
                                      MILLISECOND);
}

char *format_size(struct arena *arena, uint64_t bytes)
{
    const char *unit = "BKMGTPE";
    double value = (double)bytes;
    for (; value >= 1000; unit++)
        value /= 1024;
    return arena_printf(arena, "%.*f%c", value < 9.95 && *unit != 'B', value, *unit);
}

char *format_count(struct arena *arena, uint64_t count, const char *noun)
{
    return arena_printf(arena, "%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}
