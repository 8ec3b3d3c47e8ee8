/* Finds the GPU device files that one process has open. */
#pragma once
#include "sysroot.h"

struct gpu_fd {
    uint32_t pid;
    const char *file;   /* As the host names it: "/dev/dri/renderD128" or "/dev/nvidia0". */
    const char *fdinfo; /* The text of /proc/PID/fdinfo/FD, for a DRM file. May be NULL. */
};

struct gpu_fds {
    struct gpu_fd *items;
    size_t count;
};

enum gpu_fds_result {
    GPU_FDS_READ,   /* Also if the process has ended. */
    GPU_FDS_DENIED, /* It exists but cannot be inspected. */
    GPU_FDS_KERNEL_THREAD,
};

/* Appends them to `fds`, in the arena of `proc`. `n_descriptors` is set to the number of all that
 * the process has open. */
enum gpu_fds_result gpu_fds_find(struct dir proc, uint32_t pid, struct gpu_fds *fds,
                                 size_t *n_descriptors);
