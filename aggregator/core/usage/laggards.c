#include "core/usage/laggards.h"

#include "base/text.h"
#include "core/cluster/hash_map.h"

#include <string.h>

enum {
    SLOW_PERCENT = 80, /* Healthy cards at their power limit differ by up to about a tenth. */
    LIMITED_PERCENT = 90,
    MOST_SAMPLES = 63,
};

/* Enough of a team's known figures for a median, taken evenly from all of them. */
struct samples {
    uint32_t known, seen;
    uint16_t *items;
    size_t count;
};

struct team {
    uint32_t size, hot, idle;
    struct samples clocks, limits;
    uint16_t lowest_clock, highest_clock, lowest_limit, highest_limit;
};

static void widen(struct samples *samples, uint16_t *lowest, uint16_t *highest, uint16_t value)
{
    if (!value)
        return;
    samples->known++;
    *lowest = *lowest && *lowest < value ? *lowest : value;
    *highest = *highest > value ? *highest : value;
}

static void sample(struct arena *arena, struct samples *samples, uint16_t value)
{
    if (value && (uint64_t)samples->seen++ * MOST_SAMPLES / samples->known >= samples->count)
        ARENA_APPEND(arena, samples->items, samples->count, value);
}

static int compare_values(const void *a, const void *b)
{
    return COMPARE(*(const uint16_t *)a, *(const uint16_t *)b);
}

/* Of two middle values it takes the higher, so that one of two GPUs can be slow. */
static uint16_t median(struct samples *samples)
{
    if (samples->seen)
        sort(samples->items, samples->count, sizeof(*samples->items), compare_values);
    samples->seen = 0;
    return samples->count ? samples->items[samples->count / 2] : 0;
}

static bool is_below(uint16_t value, uint16_t usual, int percent)
{
    return value && value * 100 < usual * percent;
}

/* Most teams are even, and need no median. */
static bool is_uneven(const struct team *team)
{
    return is_below(team->lowest_clock, team->highest_clock, SLOW_PERCENT) ||
           is_below(team->lowest_limit, team->highest_limit, LIMITED_PERCENT);
}

static struct team **form_teams(struct arena *arena, const struct runner *runners, size_t count)
{
    struct team **teams = arena_alloc_raw(arena, count * sizeof(*teams));
    struct hash_map by_key = {0};
    for (size_t i = 0; i < count; i++) {
        const struct runner *runner = &runners[i];
        struct team *team = i && runner->team == runner[-1].team
                                ? teams[i - 1]
                                : hash_map_get(&by_key, runner->team);
        if (!team)
            hash_map_put(arena, &by_key, runner->team, team = ARENA_NEW(arena, struct team));
        teams[i] = team;
        team->size++;
        team->hot += runner->hot;
        team->idle += runner->idle;
        widen(&team->clocks, &team->lowest_clock, &team->highest_clock, runner->clock_mhz);
        widen(&team->limits, &team->lowest_limit, &team->highest_limit, runner->limit_watts);
    }
    return teams;
}

struct laggards laggards_find(struct arena *arena, const struct runner *runners, size_t count)
{
    struct team **teams = form_teams(arena, runners, count);
    for (size_t i = 0; i < count; i++) {
        if (is_uneven(teams[i])) {
            sample(arena, &teams[i]->clocks, runners[i].clock_mhz);
            sample(arena, &teams[i]->limits, runners[i].limit_watts);
        }
    }
    struct laggards found = {0};
    for (size_t i = 0; i < count && found.count <= MAX_STRAGGLERS; i++) {
        const struct runner *runner = &runners[i];
        struct team *team = teams[i];
        struct laggard laggard = {runner, .n_others = team->size - 1,
                                  .usual_clock_mhz = median(&team->clocks),
                                  .usual_limit_watts = median(&team->limits)};
        laggard.slow = is_below(runner->clock_mhz, laggard.usual_clock_mhz, SLOW_PERCENT);
        laggard.limited = is_below(runner->limit_watts, laggard.usual_limit_watts, LIMITED_PERCENT);
        laggard.hot = runner->hot && 2 * team->hot <= team->size;
        laggard.idle = runner->idle && 2 * team->clocks.known > laggard.n_others;
        if (laggard.slow || laggard.limited || laggard.hot || laggard.idle)
            ARENA_APPEND(arena, found.items, found.count, laggard);
    }
    return found;
}

Pb__Straggler *straggler_new(struct arena *arena, const char *id, int64_t index)
{
    Pb__Straggler *straggler = PB_NEW(arena, straggler);
    size_t length = strcspn(id, "/");
    straggler->gpu = (char *)id;
    straggler->node = arena_strndup(arena, id, length);
    if (index >= 0)
        PB_SET(straggler, index, (uint32_t)index);
    straggler->message = index >= 0
                             ? arena_printf(arena, "%s GPU %u", straggler->node, straggler->index)
                             : arena_concat(arena, straggler->node, " GPU ", id + length + 1);
    return straggler;
}

void straggler_say(struct arena *arena, Pb__Straggler *straggler, const char *cause,
                   const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(arena, format, args);
    va_end(args);
    straggler->message = arena_concat(arena, straggler->message,
                                      strstr(straggler->message, ": ") ? "; " : ": ", text);
    straggler->cause = (char *)text_or(straggler->cause, cause);
}

void straggler_say_slow(struct arena *arena, Pb__Straggler *straggler,
                        const struct laggard *laggard, const char *verb)
{
    straggler->message =
        arena_printf(arena, "%s %s at %u MHz, the other%s at %u", straggler->message, verb,
                     laggard->runner->clock_mhz,
                     laggard->n_others > 1 ? arena_printf(arena, " %u", laggard->n_others) : "",
                     laggard->usual_clock_mhz);
}

void straggler_add(struct arena *arena, Pb__JobOutput *reply, Pb__Straggler *straggler)
{
    if (reply->n_stragglers == MAX_STRAGGLERS) {
        PB_SET(reply, more_stragglers, true);
        return;
    }
    straggler->cause = (char *)text_or(straggler->cause, "unknown");
    PB_ADD(arena, reply, stragglers, straggler);
}

bool straggler_is_cause(const char *code)
{
    static const char *codes[] = {"gpu-hot",  "gpu-slowed",  "gpu-throttled", "nic-down",
                                  "nic-slow", "nvlink-down", "odd-one-out",   "pcie-degraded"};
    return strings_contain((struct strings){codes, ARRAY_LEN(codes)}, code);
}
