#include "drainer.h"

#define RETRY_ACTION_AFTER (5 * MINUTE)

bool drainer_work(struct drainer *drainer, enum drain_mode mode, const struct drain_rules *rules,
                  mono_ns now)
{
    for (struct drain_action failed; drain_queue_take_failure(drainer->queue, &failed);)
        core_note_failed_drain(drainer->core, &failed);
    if (mode == DRAIN_OFF) {
        drainer->history.next_node = drainer->held_back = 0;
        return false;
    }
    AUTO(arena) arena = arena_new();
    struct drain_words words = drain_words_of(rules->cordon);
    bool dry = mode == DRAIN_DRY_RUN;
    if (drainer->was_dry && !dry)
        drainer->history = (struct drain_history){.began_at = now};
    drainer->was_dry = dry;
    struct drain_plan plan = core_plan_drains(drainer->core, arena, rules, &drainer->history,
                                              dry ? DAY : RETRY_ACTION_AFTER, now);
    for (size_t i = 0; i < plan.count; i++) {
        const struct drain_action *action = &plan.actions[i];
        if (dry)
            log_info("dry run: would %s %s: %s", action->drain ? words.drain : words.resume,
                     action->node, action->reason);
        else
            drain_queue_put(drainer->queue, action);
    }
    drainer->held_back += plan.held_back;
    if (drainer->history.next_node)
        return true;
    if (drainer->held_back)
        log_limited(&drainer->capped, now,
                    "the cap on %ss for this hour is reached; %zu more must wait", words.drain,
                    drainer->held_back);
    drainer->held_back = 0;
    return false;
}
