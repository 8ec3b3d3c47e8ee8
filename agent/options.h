/* The settings of the collector and its backends. */
#pragma once
#include "base/arena.h"
#include "base/clock.h"
#include "base/idset.h"
#include "wire/labels.h"

struct collector_options {
    const char *sysroot; /* NULL for this machine. */
    const char *nvml; /* The NVML library. NULL means the driver's own, or none under a sysroot. */
    const char *gres_conf;          /* NULL if the node has none of its own. */
    const char *default_freq;       /* NULL if there is none. */
    const char *kubelet_checkpoint; /* Within the sysroot. NULL for the usual path. */
    struct labels labels;
    mono_ns interval;
    uint64_t hung_intervals;
    const char *state_dir; /* Where faults are stored. With NULL, none is read. */
    bool one_shot;         /* Set for commands such as `show`, which collect once and exit. */
    struct idset fatal_xids, ignored_xids;

    bool efficiency_cores;
    bool intel_pmu;
    const struct device_params *device_params; /* NULL if there are no such files. */

    struct strings ignore_processes;
};

/* Returns NULL if NVML must not be loaded. The name has ".1" because the plain name may be the CUDA
 * toolkit's stub. */
static inline const char *options_nvml_library(const struct collector_options *options)
{
    return options->nvml ? options->nvml : options->sysroot ? NULL : "libnvidia-ml.so.1";
}
