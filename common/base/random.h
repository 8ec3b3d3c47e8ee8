/* Numbers that tell one run of a program from another. */
#pragma once
#include "base/clock.h"

#include <sys/random.h>
#include <unistd.h>

/* 53 bits, which survive a JSON number, and never 0. It is no secret. */
static inline uint64_t random_id(void)
{
    uint64_t value;
    if (getrandom(&value, sizeof(value), GRND_NONBLOCK) != sizeof(value))
        value = ((uint64_t)clock_now() ^ (uint64_t)getpid() << 40) * 0x9e3779b97f4a7c15;
    return value >> 11 | 1;
}
