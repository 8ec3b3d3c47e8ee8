/* The part of core.h that the history's threads are served through. */
#include "core/claims/lease.h"
#include "core/core.h"
#include "core/parts.h"
#include "core/query/dispatch.h"

void core_start_history(struct core *core, mono_ns step, bool invents_past, wall_ms time_of_day,
                        mono_ns now)
{
    recorder_start(&core->past.recorder, &core->alloc, step, invents_past, time_of_day, now);
}

void core_stop_history(struct core *core, mono_ns now)
{
    recorder_stop(&core->past.recorder, now);
}

void core_tick_history(struct core *core, const struct history_health *health, wall_ms time_of_day,
                       mono_ns now)
{
    core->past.health = *health;
    lease_follow_clock(&core->claims, time_of_day, now);
    recorder_tick(&core->past.recorder, time_of_day, now);
}

struct history_batch *core_take_history_batch(struct core *core, mono_ns now)
{
    return recorder_take_batch(&core->past.recorder, now);
}

uint64_t core_take_history_reply(struct core *core, struct arena *arena, struct bytes *reply,
                                 mono_ns now)
{
    struct query query = {.cluster = core->cluster,
                          .alloc = &core->alloc,
                          .past = &core->past,
                          .now = now,
                          .arena = arena};
    return past_take_reply(query, dispatch_again, reply);
}
