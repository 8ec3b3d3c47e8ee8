/* Time. Only event loops read the clock; they pass `now` down, so that tests need no sleep. */
#pragma once
#include "base/base.h"

/* A time on this machine's monotonic clock, or a duration, in nanoseconds. Only durations are ever
 * sent or stored. */
typedef int64_t mono_ns;

#define MILLISECOND ((mono_ns)1000000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)

static inline mono_ns earliest(mono_ns a, mono_ns b)
{
    return a < b ? a : b;
}

/* Keeps running while the machine sleeps, so that data from before a suspend is old after it. */
mono_ns clock_now(void);

/* The time of day. It can jump. */
uint64_t clock_unix_ms(void);

/* The timeout to give poll() so that it returns no earlier than `deadline`. */
int clock_timeout_ms(mono_ns now, mono_ns deadline);

void clock_sleep_until(mono_ns deadline);
