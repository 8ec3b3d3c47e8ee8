#include "core/history.h"

struct history *history_new(mono_ns now)
{
    struct history *history = xcalloc(1, sizeof(*history));
    history->complete_since = now;
    return history;
}

void history_free(struct history *history)
{
    for (uint64_t i = history->first; i < history->end; i++)
        free((void *)history->ring[i % HISTORY_EVENTS].packed.data);
    free(history);
}

void history_add(struct history *history, const Pb__Event *event, mono_ns now)
{
    struct past_event *slot = &history->ring[history->end++ % HISTORY_EVENTS];
    if (history->end - history->first > HISTORY_EVENTS) {
        history->first++;
        history->complete_since = slot->at;
    }
    uint8_t *data = xrealloc((void *)slot->packed.data, pb__event__get_packed_size(event));
    *slot = (struct past_event){now, {data, pb__event__pack(event, data)}};
}
