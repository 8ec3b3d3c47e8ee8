/* A node in a few bytes. The view keeps these side by side, because going through 10,000 nodes'
 * own memory takes ten times as long, in cache misses alone. */
#pragma once
#include "core/node.h"

#define GLANCE_NAME_BYTES 24

struct glance {
    mono_ns sampled_at;
    uint64_t shape; /* Equal for nodes that every count treats alike, but for name, age and load. */
    const struct row *rows;
    uint32_t interval_ms;
    uint16_t n_rows;
    bool restored : 1, aliased : 1, contested : 1;
    bool unreviewed : 1, told_stale : 1, told_findings : 1; /* The journal keeps these. */
    uint64_t version;
    char name[GLANCE_NAME_BYTES]; /* Empty if it does not fit. */
};

/* Starts zeroed. */
void glance_refresh(struct glance *glance, const struct node *node, const struct policy *policy);

static inline uint64_t glance_age_ms(const struct glance *glance, mono_ns now)
{
    return (uint64_t)((now - glance->sampled_at) / MILLISECOND);
}

static inline bool glance_is_stale(const struct glance *glance, const struct policy *policy,
                                   mono_ns now)
{
    return glance->restored ||
           glance_age_ms(glance, now) > policy->stale_intervals * glance->interval_ms;
}

/* Whether the node may differ from what the journal last saw. */
static inline bool glance_is_untold(const struct glance *glance, const struct policy *policy,
                                    mono_ns now)
{
    return glance->unreviewed || glance->told_stale != glance_is_stale(glance, policy, now);
}
