/* Stops one of libzmq's I/O threads for a moment, so that what it would read waits in the kernel
 * and TCP slows the senders. A bound on its queues would do that too, but lets a peer abort it. */
#pragma once
#include "base/clock.h"

/* Both may be called again and again. There is one brake, for the thread that serves reports. It
 * lets go by itself after a second. */
void brake_apply(void);
void brake_release(void);

/* Until then, the thread sleeps whenever it has read everything. Waking it for each report costs as
 * much as the reading does. */
void brake_rest_until(mono_ns until);
