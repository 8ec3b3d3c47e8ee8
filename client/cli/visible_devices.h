/* Sets the variables that show granted GPUs to their runtimes: CUDA, ROCr and Level Zero.
 *
 * UUIDs are preferred, because a UUID cannot name the wrong GPU. An ordinal is a position among the
 * GPUs that the runtime finds, so it names somebody else's GPU if the runtime finds a different set
 * than we do. Ordinals are used only when we know what the runtime will find. */
#pragma once
#include "wire/message.h"

struct granted_gpus {
    const Pb__NodeReply *node;
    const Pb__Gpu *const *rows; /* The granted GPUs, which are among those of `node`. */
    size_t count;
    Pb__ShareKind kind;
};

/* Sets a variable, or with NULL removes it, both for the command and for any container that the
 * command starts with Apptainer or Singularity. */
void visible_devices_export(const char *variable, const char *value);

/* Sets the variables of the granted vendors, and those that give NVIDIA GPUs to a container. Fails
 * with ERR_REFUSED if a GPU cannot be named for certain. */
MUST_USE bool visible_devices_set(struct arena *arena, const struct granted_gpus *grant,
                                  bool cuda_ordinals, struct error *err);
