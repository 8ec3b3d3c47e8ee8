/* Decides whether a GPU can be granted, and how much of it. Every state, count and placement that
 * the aggregator gives comes from availability_of, so they cannot disagree. */
#pragma once
#include "core/cluster/node.h"

struct availability {
    Pb__State state;      /* It can be granted whole if and only if this is FREE. */
    Pb__Reason reason;    /* Why the state is UNAVAILABLE, or 0. */
    bool held;            /* A job or claim is known to hold it, whatever the state. */
    uint64_t shares;      /* How many could be granted now. */
    const char *obstacle; /* A word for users, or NULL if it is free or has shares left. */
};

struct availability availability_of(const struct gpu *gpu, const struct node_status *status);

/* The same for a booking of memory, so `shares` are bytes. Unlike the other, it reads measurements.
 */
struct availability availability_for_booking(const struct gpu *gpu,
                                             const struct node_status *status);

/* The reason if there is one, else the state, as enum_word spells it. */
const char *availability_word(struct availability availability);
