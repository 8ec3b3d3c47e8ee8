/* The settings that the core works by. */
#pragma once
#include "gres/rules.h"

struct policy {
    uint64_t stale_intervals; /* A node is stale after this many of its own intervals. */
    struct sharing_rules sharing;
};
