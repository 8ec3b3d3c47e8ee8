/* Has the core plan drains or cordons, a few nodes at a time, and passes them on or only logs them.
 */
#pragma once
#include "base/log.h"
#include "drain_queue.h"

/* All but the first two start zeroed. */
struct drainer {
    struct core *core;
    struct drain_queue *queue;

    struct drain_history history;
    bool was_dry;
    size_t held_back; /* Drains that the cap has put off in this round. */
    struct log_limit capped;
};

/* Returns whether nodes are left in this round. */
bool drainer_work(struct drainer *drainer, enum drain_mode mode, const struct drain_rules *rules,
                  mono_ns now);
