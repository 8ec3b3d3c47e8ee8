/* How fast a held GPU has lately been going, so that a job's GPUs can be compared without unpacking
 * their nodes' loads. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

/* Starts zeroed. A figure is 0 if it is unknown. */
struct gpu_pace {
    float
        clock_mhz; /* The mean of about the last ten seconds. It is unknown unless the GPU works. */
    uint16_t power_watts, limit_watts;
    uint32_t spinning_ms; /* For how long it has been fully busy on very little power. */
    bool hot;
};

static inline uint16_t gpu_pace_watts(double watts)
{
    return watts > 0 && watts < UINT16_MAX ? (uint16_t)watts : 0;
}

/* `gap` is the time since the sample before. */
static inline void gpu_pace_take(struct gpu_pace *pace, const Pb__GpuLoad *load, mono_ns gap)
{
    enum {
        FULL_CLOCK_PERCENT = 50, /* Below this, a GPU may lower its clock to save power. */
        SPINNING_PERCENT = 99,
        SPINNING_POWER_PERCENT = 30,
        MEAN_MS = 10000,
    };
    uint32_t gap_ms = gap > 0 && gap < HOUR ? (uint32_t)(gap / MILLISECOND) : 0;
    double busy = load->bound == PB__BOUND__BOUND_UPPER || load->condition ? 0 : load->busy_percent;
    float clock = busy >= FULL_CLOCK_PERCENT ? (float)load->graphics_clock_mhz : 0;
    float weight =
        clock > 0 && pace->clock_mhz > 0 && gap_ms < MEAN_MS ? (float)gap_ms / MEAN_MS : 1;
    pace->clock_mhz += (clock - pace->clock_mhz) * weight;
    pace->power_watts = gpu_pace_watts(load->power_watts);
    pace->limit_watts = gpu_pace_watts(load->power_limit_watts);
    pace->hot = load->symptoms && load->symptoms->has_hot_ms;

    bool spins = busy >= SPINNING_PERCENT && pace->power_watts &&
                 pace->power_watts * 100 < pace->limit_watts * SPINNING_POWER_PERCENT;
    if (!spins || !pace->spinning_ms)
        pace->spinning_ms = spins;
    else if (pace->spinning_ms < UINT32_MAX - gap_ms)
        pace->spinning_ms += gap_ms;
}
