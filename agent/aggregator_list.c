#include "aggregator_list.h"

#include "base/text.h"
#include "wire/report.h"

#include <stdio.h>

/* Long enough for an aggregator that is running, or restarting, to connect. */
#define SETTLING_TIME (3 * SECOND)
#define SILENT_INTERVALS 3

void aggregator_list_start(struct aggregator_list *list, size_t expected, mono_ns now)
{
    list->expected = expected;
    list->settle_at = now + SETTLING_TIME;
}

static struct strings split_topic(struct arena *arena, struct bytes topic)
{
    return strings_split(arena, arena_strndup(arena, (const char *)topic.data, topic.size), "/");
}

/* "EPOCH/NAME/" */
static bool parse_topic(struct bytes topic, struct listed_aggregator *out)
{
    AUTO(arena) arena = arena_new();
    struct strings parts = split_topic(arena, topic);
    if (parts.count < 2 || !text_to_u64(parts.items[0], 10, &out->epoch))
        return false;
    snprintf(out->name, sizeof(out->name), "%s", parts.items[1]);
    text_clean(out->name);
    return true;
}

static void remove_at(struct aggregator_list *list, size_t index, mono_ns now)
{
    struct listed_aggregator gone = list->items[index];
    list->items[index] = list->items[--list->count];
    /* If one of two authorities is only restarting, the other must not grant its GPUs meanwhile. */
    for (size_t i = 0; gone.authority && i < list->count; i++)
        if (list->items[i].authority && list->items[i].epoch != gone.epoch)
            aggregator_list_start(list, 0, now);
}

static void take_sign_of_life(struct aggregator_list *list, struct bytes topic, mono_ns now)
{
    AUTO(arena) arena = arena_new();
    struct strings parts = split_topic(arena, topic);
    uint64_t epoch, interval_ms;
    if (parts.count < 2 || !text_to_u64(parts.items[0], 10, &epoch) ||
        !text_to_u64(parts.items[1], 10, &interval_ms) || interval_ms > DAY / MILLISECOND)
        return;
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].epoch == epoch)
            list->items[i].silent_at = now + SILENT_INTERVALS * (mono_ns)interval_ms * MILLISECOND;
}

void aggregator_list_take(struct aggregator_list *list, struct bytes topic, bool subscribed,
                          mono_ns now)
{
    if (subscribed && bytes_take_prefix(&topic, TOPIC_ALIVE)) {
        take_sign_of_life(list, topic, now);
        return;
    }
    struct listed_aggregator named = {.authority = bytes_take_prefix(&topic, TOPIC_AUTHORITY)};
    if ((!named.authority && !bytes_take_prefix(&topic, TOPIC_STANDBY)) ||
        !parse_topic(topic, &named))
        return;

    size_t i = 0;
    while (i < list->count &&
           (list->items[i].epoch != named.epoch || list->items[i].authority != named.authority ||
            !text_equal(list->items[i].name, named.name)))
        i++;
    if (subscribed && i == list->count && i < MAX_LISTED_AGGREGATORS)
        list->items[list->count++] = named;
    else if (!subscribed && i < list->count)
        remove_at(list, i, now);
    else
        return;
    list->version += named.authority;
}

void aggregator_list_tick(struct aggregator_list *list, mono_ns now)
{
    for (struct listed_aggregator *item = list->items; item < list->items + list->count; item++) {
        bool silent = item->silent_at && now >= item->silent_at;
        list->version += silent != item->silent;
        item->silent = silent;
    }
    bool complete = list->expected && list->count >= list->expected;
    if (list->settle_at && (complete || now >= list->settle_at)) {
        list->settle_at = 0;
        list->version++;
    }
}

Pb__Authorities *aggregator_list_describe(const struct aggregator_list *list, struct arena *arena)
{
    Pb__Authorities *out = PB_NEW(arena, authorities);
    out->has_settling = out->settling = list->settle_at != 0;
    for (size_t i = 0; i < list->count; i++) {
        if (!list->items[i].authority)
            continue;
        Pb__Authority *authority = PB_NEW(arena, authority);
        PB_SET(authority, epoch, list->items[i].epoch);
        authority->name = (char *)list->items[i].name;
        authority->has_silent = authority->silent = list->items[i].silent;
        PB_ADD(arena, out, connected, authority);
    }
    return out;
}
