/* Timed waits that a change of the date does not disturb. They stand in for pthread_cond_clockwait,
 * which glibc 2.28 lacks. */
#pragma once
#include "base/clock.h"

#include <pthread.h>
#include <time.h>

/* A condition that is made in any other way must not be given a condition_deadline. */
static inline void condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

/* What to give pthread_cond_timedwait, so that it ends `duration` from now. */
static inline struct timespec condition_deadline(mono_ns duration)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    mono_ns end = now.tv_nsec + duration;
    return (struct timespec){now.tv_sec + end / SECOND, end % SECOND};
}
