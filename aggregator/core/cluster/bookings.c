#include "core/cluster/bookings.h"

static bool has_same_user(const struct holder *a, const struct holder *b)
{
    return a->booking.bytes && b->booking.bytes && a->keys.user == b->keys.user;
}

struct booking_use bookings_of_user(const struct gpu *gpu, const struct holder *holder,
                                    const Pb__GpuLoad *load)
{
    const struct holder *end = gpu->holders + gpu->n_holders;
    struct booking_use use = {0};
    for (const struct holder *other = gpu->holders; other < end; other++) {
        if (!has_same_user(other, holder))
            continue;
        if (other < holder)
            return (struct booking_use){0};
        use.booked_bytes += other->booking.bytes;
    }
    for (size_t i = 0; use.booked_bytes && i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        const struct holder *owner = holder;
        while (owner < end &&
               !(has_same_user(owner, holder) && holder_owns_process(owner, process)))
            owner++;
        if (owner < end && process->memory_bytes <= INT64_MAX - use.used_bytes)
            use.used_bytes += process->memory_bytes;
    }
    return use;
}

bool bookings_measure(struct gpu *gpu, const Pb__GpuLoad *load)
{
    struct holder *end = gpu->holders + gpu->n_holders;
    bool over = false;
    for (struct holder *first = gpu->holders; first < end; first++) {
        struct booking_use use = bookings_of_user(gpu, first, load);
        over = over || use.used_bytes > use.booked_bytes;
        for (struct holder *holder = first; use.booked_bytes && holder < end; holder++) {
            if (!has_same_user(holder, first))
                continue;
            holder->booked_bytes_used =
                use.used_bytes < holder->booking.bytes ? use.used_bytes : holder->booking.bytes;
            use.used_bytes -= holder->booked_bytes_used;
        }
    }
    return over;
}

uint64_t bookings_room(const struct gpu *gpu)
{
    uint64_t outside = gpu->has_memory_used_bytes ? gpu->memory_used_bytes : 0;
    for (size_t i = 0; gpu->facts.booked_bytes && i < gpu->n_holders; i++) {
        uint64_t inside = gpu->holders[i].booked_bytes_used;
        outside -= inside < outside ? inside : outside;
    }
    uint64_t total = gpu->facts.memory_bytes, booked = gpu->facts.booked_bytes;
    return booked < total && outside < total - booked ? total - booked - outside : 0;
}
