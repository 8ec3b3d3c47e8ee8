/* Says when to read the state of links: seldom, but so that a fault shows within ten seconds. */
#pragma once
#include "base/clock.h"

#define ROUNDS_PER_LINK_CHECK 5
#define LINK_CHECK_PERIOD (4500 * MILLISECOND)

struct link_timer {
    unsigned rounds_left;
    mono_ns read_at;
};

/* Call it once in each round. A zeroed timer is due at once. */
static inline bool link_timer_is_due(struct link_timer *timer, mono_ns now)
{
    if (timer->rounds_left-- && now - timer->read_at < LINK_CHECK_PERIOD)
        return false;
    *timer = (struct link_timer){ROUNDS_PER_LINK_CHECK - 1, now};
    return true;
}
