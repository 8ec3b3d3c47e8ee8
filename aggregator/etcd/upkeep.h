/* Looks for what would stop etcd from taking writes: a full quota, and compaction that is off. */
#pragma once
#include "etcd/gateway.h"

/* Starts zeroed. */
struct upkeep {
    struct store_fault full, not_compacted;
    mono_ns due_at;
    unsigned turn;
    bool lacks_flag; /* etcd is set up by flags, and none turns compaction on. */
    struct {
        uint64_t revision;
        mono_ns at;
    } seen[2]; /* The first is the older. */
};

/* Makes at most one request, so as not to hold up the election. `revision` is etcd's present one.
 */
void upkeep_step(struct upkeep *upkeep, struct gateway *gateway, uint64_t revision,
                 mono_ns timeout);
