/* News for the allocation sources, from the threads that talk to schedulers. */
#pragma once
#include "core/alloc/kubernetes_objects.h"
#include "core/alloc/slurm_snapshot.h"

/* The core takes over each member that is set. */
struct alloc_update {
    struct slurm_snapshot *slurm;         /* Until the first of these, no node is Slurm's. */
    const struct kube_change *kubernetes; /* It takes what this owns. KUBE_START must be first. */
};
