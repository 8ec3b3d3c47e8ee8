/* An AMD card's limits, firmware, throttling, links and the load of its partitions. */
#pragma once
#include "backends/backend.h"

/* The latest readings of every card, which outlast a discovery. */
struct amd_telemetry;

struct amd_telemetry *amd_telemetry_new(void);
void amd_telemetry_free(struct amd_telemetry *telemetry);

/* Returns what the card's folder says of its limits and firmware. The three names are of
 * temperature inputs in `hwmon`, and any may be NULL. */
Pb__Card *amd_describe_card(struct dir dir, struct dir hwmon, const char *edge,
                            const char *junction, const char *memory);

/* Adds to the load of the whole card that `gpu` is, or is a partition of. It must be awake. */
void amd_telemetry_sample(struct amd_telemetry *telemetry, const struct sample *sample,
                          const struct gpu *gpu, Pb__GpuLoad *load);

/* Gives a partition its own load, if the driver has one. Call it after amd_telemetry_sample. */
void amd_telemetry_partition(struct amd_telemetry *telemetry, const struct gpu *gpu,
                             Pb__GpuLoad *load);
