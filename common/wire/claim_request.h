/* What a client and the aggregator must read alike in a request for GPUs. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

/* Its `gres`, or what that defaults to. A booking reads as "mem:20G". */
char *gres_text_of(struct arena *arena, const Pb__FitRequest *request);

/* For how long the aggregator may hold back the reply to a request with this `wait_ms`. */
static inline mono_ns longest_hold(uint64_t wait_ms)
{
    return wait_ms < 30000 ? (mono_ns)wait_ms * MILLISECOND : 30 * SECOND;
}
