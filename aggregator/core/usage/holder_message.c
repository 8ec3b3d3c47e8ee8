#include "core/usage/holder_message.h"

#include "base/text.h"

#include <string.h>

Pb__Holder *holder_message(struct arena *arena, const struct holder *holder,
                           const Pb__GpuLoad *load, mono_ns now)
{
    Pb__Holder *out = PB_NEW(arena, holder);
    *(holder->source->is_claim ? &out->claim : &out->job) = (char *)holder->job;
    out->user = (char *)holder->user;
    out->array_task =
        holder->raw_id && !text_equal(holder->raw_id, holder->job) ? (char *)holder->job : NULL;
    if (holder->source->is_pod) {
        out->pod = (char *)strchr(holder->job, '/') + 1;
        out->container = (char *)holder->name;
    }
    if (holder->shares)
        PB_SET(out, shares, holder->shares);
    if (holder->booking.bytes)
        PB_SET(out, booked_bytes, holder->booking.bytes);
    PB_SET(out, held_ms, (uint64_t)((now - holder->started_at) / MILLISECOND));
    if (!load)
        return out;

    PB_COPY(out, holder, busy_percent);
    PB_COPY(out, holder, memory_bytes);
    bool own = holder->source->is_unclaimed;
    uint64_t idle_ms = own ? holder->idle_ms : holder->suspended ? 0 : load->idle_ms;
    if (own ? holder->has_idle_ms : load->has_idle_ms)
        PB_SET(out, idle_ms, holder_idle_ms(holder->started_at, idle_ms, now));
    PB_COPY(out, holder, recent_busy_percent);
    return out;
}
