/* Finds the processes that have a DRM device open, and reads the kernel's statistics for each. */
#pragma once
#include "sysroot.h"

struct drm_descriptor {
    uint32_t pid;
    const char *file;   /* "/dev/dri/renderD128" */
    const char *fdinfo; /* The text of /proc/PID/fdinfo/FD. */
};

struct drm_scan {
    struct drm_descriptor *items; /* In order of pid. */
    size_t count;
    bool available; /* There is a /proc with processes in it. */
    bool denied;    /* Some process could not be looked into. */
    bool thorough;  /* Every process was looked into just now. */
};

struct drm_scanner;

struct drm_scanner *drm_scanner_new(void);
void drm_scanner_free(struct drm_scanner *scanner);

/* Looking into every process each time would cost too much on a large machine. Known clients are
 * read each time, young processes often, and the rest in turn. The result lives in `proc`'s arena.
 */
struct drm_scan drm_scan(struct drm_scanner *scanner, struct dir proc);
