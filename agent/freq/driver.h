/* How each kernel driver's clocks are set. A new one is a file here and a row in driver.c. Calls
 * may block for good, so the agent's loop makes none but read_table. They fail with ERR_REFUSED. */
#pragma once
#include "backends/nvml/api.h"
#include "sysroot.h"
#include "wire/message.h"

#include <gpuroll_local.pb-c.h>

/* NVML, which is started when it is first needed. */
struct nvml_session {
    const char *library; /* NULL if none may be loaded. */
    struct nvml nvml;
    bool started;
};

void nvml_session_end(struct nvml_session *session);

/* One GPU that is being worked on. */
struct tuning {
    struct dir dir; /* Its PCI folder. */
    struct nvml_session *session;
    Pb__SavedGpu *gpu;
    bool changed; /* The driver has taken something, so a failure leaves work to undo. */
};

struct freq_driver {
    /* NULL if unknown. This may wake the GPU. The function is NULL if sysfs has no table. */
    Pb__ClockTable *(*read_table)(struct dir dir);

    /* Records the present setting in `gpu`. */
    bool (*save)(struct tuning *tuning, struct error *err);

    /* Brings each clock that `gpu` has as touched to its value there, or for 0 back to what was
     * saved, from whatever state an earlier call left. */
    bool (*apply)(struct tuning *tuning, struct error *err);
};

extern const struct freq_driver nvidia_freq_driver, amd_freq_driver, intel_freq_driver;

/* By the kernel driver's name, which may be NULL. NULL if its clocks cannot be set. */
const struct freq_driver *freq_driver_find(const char *name);

/* For those that work through sysfs. Paths are within the GPU's folder. */
MUST_USE bool tuning_save_file(struct tuning *tuning, const char *path, struct error *err);
const char *tuning_saved_text(const struct tuning *tuning, const char *path); /* Or NULL. */
MUST_USE bool tuning_restore_file(struct tuning *tuning, const char *path, struct error *err);

/* Leaves errno set on failure. */
MUST_USE bool tuning_write(struct tuning *tuning, const char *path, const char *text,
                           struct error *err);

/* Whether `dir` is in the kernel's sysfs, and not in a copy of it. */
bool dir_is_live(struct dir dir);
