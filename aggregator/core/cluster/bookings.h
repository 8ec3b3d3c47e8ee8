/* Bookings of a GPU's memory, and how much of them is in use. A process belongs to a user and not
 * to a claim, so the bookings that one user has on one GPU count together. */
#pragma once
#include "core/cluster/gpu.h"

struct booking_use {
    uint64_t booked_bytes, used_bytes;
};

/* Of all the bookings that this holder's user has on the GPU. It is zeroed for all but the first.
 */
struct booking_use bookings_of_user(const struct gpu *gpu, const struct holder *holder,
                                    const Pb__GpuLoad *load);

/* Notes how much of each booking is in use. Returns whether anyone is over theirs. */
bool bookings_measure(struct gpu *gpu, const Pb__GpuLoad *load);

/* The memory that is neither booked nor in use. Memory whose user is not known is outside every
 * booking, so it may be counted twice, but never too little. */
uint64_t bookings_room(const struct gpu *gpu);
