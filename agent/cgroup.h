/* What a process's cgroup says about who started it. */
#pragma once
#include "base/arena.h"

struct cgroup_owner {
    char *job;       /* A Slurm job id, or the SLUID that Slurm 26.05 uses instead. NULL if none. */
    char *container; /* The first 12 digits of its id. NULL if none. */
    char *pod_uid;   /* As Kubernetes spells it. NULL if none. */
};

/* `text` is that of /proc/PID/cgroup, or NULL. */
struct cgroup_owner cgroup_owner(struct arena *arena, const char *text);
