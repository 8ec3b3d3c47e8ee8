#include "base/clock.h"

#include <errno.h>
#include <limits.h>
#include <time.h>

mono_ns clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

uint64_t clock_unix_ms(void)
{
    struct timespec day;
    clock_gettime(CLOCK_REALTIME, &day);
    return (uint64_t)(day.tv_sec * 1000 + day.tv_nsec / MILLISECOND);
}

int clock_timeout_ms(mono_ns now, mono_ns deadline)
{
    if (deadline <= now)
        return 0;
    int64_t timeout_ms = (deadline - now - 1) / MILLISECOND + 1;
    return timeout_ms > INT_MAX ? INT_MAX : (int)timeout_ms;
}

void clock_sleep_until(mono_ns deadline)
{
    struct timespec until = {deadline / SECOND, deadline % SECOND};
    while (clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}
