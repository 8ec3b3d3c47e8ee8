/* Whose the processes on a claimed GPU are. A process does not carry its claim's id, so it is told
 * by its user. Where that cannot be done, nobody is accused and nobody is charged. */
#pragma once
#include "core/cluster/gpu.h"

/* Whether the process is known to be that of a user with no claim on the GPU. */
bool claim_use_is_another_users(const struct gpu *gpu, const Pb__Process *process);

/* Whether such a process also uses the GPU. */
bool claim_use_is_foreign(const struct gpu *gpu, const Pb__Process *process,
                          const struct use_rules *rules);

/* Gives each claim on the GPU its own figures, or none. Returns whether a process is foreign. */
bool claim_use_measure(struct gpu *gpu, const Pb__GpuLoad *load, const struct use_rules *rules);
