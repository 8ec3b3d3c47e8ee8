#include "core/stream/actions.h"

#include "base/text.h"
#include "core/stream/events.h"

#include <utlist.h>

struct action_list {
    struct action action;
    struct action_list *prev, *next;
};

void actions_add(struct action_list **list, struct action action)
{
    struct action_list *item = xcalloc(1, sizeof(*item));
    item->action = (struct action){action.kind, xstrdup(action.target),
                                   action.by ? xstrdup(action.by) : NULL, action.batch};
    DL_APPEND(*list, item);
}

static void drop(struct action_list **list, struct action_list *item)
{
    DL_DELETE(*list, item);
    free((char *)item->action.target);
    free((char *)item->action.by);
    free(item);
}

void actions_drop(struct action_list **list, uint64_t batch)
{
    while (*list && (*list)->action.batch <= batch)
        drop(list, *list);
}

static bool has_caused(const struct action *action, const Pb__Change *change,
                       const Pb__Event *event)
{
    if (text_equal(event->code, "gpu-disabled"))
        return action->kind ==
               (text_equal(event->kind, "cleared") ? ACTION_ENABLE : ACTION_DISABLE);
    const char *rest = text_after(event->gpu, action->target);
    if (!rest || (*rest && *rest != '/') || !text_equal(event->kind, "state"))
        return false;
    for (size_t i = 0; i < change->n_gpus; i++)
        if (text_equal(change->gpus[i]->id, event->gpu))
            return (change->gpus[i]->disabled_reason != NULL) == (action->kind == ACTION_DISABLE);
    return false;
}

/* An event that shows the actions of several authors is repeated for each. */
static void attribute(const struct action *action, struct arena *arena, Pb__Change *change,
                      Pb__Event *event, const char *message)
{
    if (event->cause && (!action->by || text_equal(event->by, action->by)))
        return;
    if (event->by) {
        event = arena_copy(arena, event, sizeof(*event));
        PB_ADD(arena, change, events, event);
    }
    event->cause = action->kind == ACTION_DISABLE ? "disabled" : "enabled";
    event->message = arena_concat(arena, message, "; ", event->cause);
    if (action->by)
        events_set_author(arena, event, action->by);
}

void actions_attribute(struct action_list **list, struct arena *arena, Pb__Change *change)
{
    struct strings messages = {0};
    for (size_t i = 0; *list && i < change->n_events; i++)
        strings_add(arena, &messages, change->events[i]->message);
    for (struct action_list *item = *list, *next; item; item = next) {
        next = item->next;
        bool shown = false;
        for (size_t i = 0; i < messages.count; i++) {
            if (!has_caused(&item->action, change, change->events[i]))
                continue;
            attribute(&item->action, arena, change, change->events[i], messages.items[i]);
            shown = true;
        }
        if (shown)
            drop(list, item);
    }
}
