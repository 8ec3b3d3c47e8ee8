/* Messages to publish, in order. A batch shares nothing, so it can go to another thread. */
#pragma once
#include "wire/message.h"

struct publication {
    struct bytes topic, body;
};

struct batch {
    struct arena *arena; /* It holds the batch too. */
    struct publication *items;
    size_t count, bytes;
    struct batch *prev, *next; /* For whoever queues it. */
};

static inline void batch_free(struct batch *batch)
{
    if (batch)
        arena_free(batch->arena);
}
DEFINE_AUTO(batch)
