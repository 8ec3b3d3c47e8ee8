/* What a core is made of. Only the files beside this one and the unit tests look inside one. */
#pragma once
#include "core/claims/node_rename.h"
#include "core/cluster/large_nodes.h"
#include "core/findings/fleet.h"
#include "core/query/answer.h"
#include "core/query/gone_nodes.h"
#include "core/query/past.h"
#include "core/stream/change_feed.h"

struct core {
    struct cluster *cluster; /* `alloc` owns it. */
    struct large_nodes large_nodes;
    struct alloc alloc;
    struct claim_service claims;
    struct change_feed *feed;
    struct fleet fleet;
    struct gone_nodes gone_nodes;
    struct past past;
    struct node_renames renames; /* Those found while the store is being read. */

    struct arena *scratch;
    struct counters counters;
    mono_ns started_at;
    mono_ns nodeless_due_at; /* When to look again for findings that belong to no node. */
    bool publish_samples;
    uint64_t refused_incarnation;
};
