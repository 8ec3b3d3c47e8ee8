/* Describes a holder and its figures for clients. */
#pragma once
#include "core/cluster/holder.h"

/* A holder has not been idle for longer than it has had the GPU. */
static inline uint64_t holder_idle_ms(mono_ns started_at, uint64_t gpu_idle_ms, mono_ns now)
{
    uint64_t held_ms = (uint64_t)((now - started_at) / MILLISECOND);
    return gpu_idle_ms < held_ms ? gpu_idle_ms : held_ms;
}

/* `load` is the GPU's. Without it, as for a stale node, the message has no measurement. */
Pb__Holder *holder_message(struct arena *arena, const struct holder *holder,
                           const Pb__GpuLoad *load, mono_ns now);
