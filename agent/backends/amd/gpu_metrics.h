/* Parses amdgpu's binary file `gpu_metrics`, in the layouts 1.3 to 1.9. */
#pragma once
#include "wire/message.h"

enum amd_metric {
    AMD_HOTSPOT_CELSIUS,
    AMD_THROTTLE_BITS,
    AMD_TICKS, /* The next five count the ticks in which each cause has throttled the card. */
    AMD_PROCHOT_TICKS,
    AMD_POWER_TICKS,
    AMD_CHIP_HEAT_TICKS,
    AMD_REGULATOR_HEAT_TICKS,
    AMD_MEMORY_HEAT_TICKS,
    AMD_PCIE_REPLAYS,
    AMD_XGMI_READ_KIB, /* These three are sums over the links. */
    AMD_XGMI_WRITTEN_KIB,
    AMD_XGMI_LINKS_UP,
    N_AMD_METRICS,
};

#define MAX_AMD_PARTITIONS 8

struct amd_value {
    uint32_t count; /* How many values are in the sum. With 0 it is unknown. */
    uint64_t sum;
};

struct amd_metrics {
    struct amd_value values[N_AMD_METRICS];
    struct amd_value partition_busy[MAX_AMD_PARTITIONS]; /* The percentages of each one's dies. */
};

/* `mode` is the card's compute partition mode, such as "cpx", or NULL. What the file lacks, and all
 * of an unknown layout, is left unknown. */
struct amd_metrics gpu_metrics_parse(struct bytes file, const char *mode);
