/* Follows the kubelet's checkpoint. The kubelet replaces the file by a rename, so it is opened anew
 * each time, but it is read only if its identity, size or times have changed. */
#pragma once
#include "sysroot.h"
#include "wire/message.h"

#include <sys/stat.h>

/* Start with a zeroed one, and free its arena at the end. */
struct checkpoint_file {
    struct arena *arena;
    Pb__KubeletCheckpoint *checkpoint; /* NULL if there is no such file. */
    struct stat status;                /* Of the file that it was parsed from, or zero. */
};

/* `path` is absolute within the root, or NULL for the usual one. Returns true if `checkpoint` has
 * changed, and the old one is then freed. */
bool checkpoint_file_refresh(struct checkpoint_file *file, struct sysroot *root, const char *path);
