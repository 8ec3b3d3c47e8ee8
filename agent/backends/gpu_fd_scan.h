/* Scans /proc for the processes that have a GPU's device file open, NVIDIA's or DRM's, and reads
 * the fdinfo statistics of the DRM ones.
 *
 * Inspecting every process at each interval would cost too much on a large machine, so the scan
 * uses two shortcuts. A kernel thread, or a process that has used no CPU time, cannot have opened
 * anything. And each open device file holds a reference to its driver's module, so while that count
 * and the known files are unchanged, nobody has opened a new one. */
#pragma once
#include "backends/gpu_fds.h"

struct gpu_fd_scan {
    struct gpu_fds fds; /* In order of pid. */
    bool available;     /* There is a /proc with processes in it. */
    bool denied;        /* Some process could not be inspected. */
    bool thorough;      /* No process that may have opened a GPU was skipped. */
};

struct gpu_fd_scanner;

struct gpu_fd_scanner *gpu_fd_scanner_new(void);
void gpu_fd_scanner_free(struct gpu_fd_scanner *scanner);

/* `references` is text that changes with the drivers' reference counts. It is NULL if a driver has
 * no count, as when it is built into the kernel. In that case a large machine gets a partial scan,
 * unless the caller `force_full_scan`. The result lives in the arena of `proc`. */
struct gpu_fd_scan gpu_fd_scan(struct gpu_fd_scanner *scanner, struct dir proc,
                               const char *references, bool force_full_scan);
