/* Lists who runs what on a GPU. */
#pragma once
#include "core/cluster/gpu.h"

/* Fills `out->programs`, which borrow from `load`. That must still have its names, and its jobs'
 * ids as the processes carry them. */
void programs_list(struct arena *arena, const struct gpu *gpu, const Pb__GpuLoad *load,
                   const struct use_rules *rules, mono_ns now, Pb__Gpu *out);
