/* Looks for what would make etcd refuse or lose writes: a full quota, compaction that is off, and
 * endpoints that are not of one cluster. */
#pragma once
#include "etcd/layout.h"

/* Starts zeroed. */
struct upkeep {
    struct store_fault full, not_compacted, split;
    mono_ns due_at;
    unsigned turn;
    size_t stranger; /* The member that `split` is about. */
    bool lacks_flag; /* etcd is set up by flags, and none turns compaction on. */
    struct {
        uint64_t revision;
        mono_ns at;
    } seen[2]; /* The first is the older. */
};

/* Makes at most one request, so as not to hold up the election. `roll` has just been called. */
void upkeep_step(struct upkeep *upkeep, struct gateway *gateway, const struct roll_call *roll,
                 mono_ns timeout);
