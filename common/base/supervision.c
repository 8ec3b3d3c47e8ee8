#include "base/supervision.h"

#include <systemd/sd-daemon.h>

void supervision_ready(struct supervision *supervision)
{
    uint64_t timeout_us;
    if (sd_watchdog_enabled(false, &timeout_us) > 0)
        supervision->period = (mono_ns)timeout_us * 1000 / 3;
    sd_notify(false, "READY=1");
}

mono_ns supervision_tick(struct supervision *supervision, mono_ns now)
{
    if (!supervision->period)
        return INT64_MAX;
    if (now >= supervision->due_at) {
        sd_notify(false, "WATCHDOG=1");
        supervision->due_at = now + supervision->period;
    }
    return supervision->due_at;
}
