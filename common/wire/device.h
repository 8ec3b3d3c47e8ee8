/* The names, order and device files of GPUs, shared by every program. */
#pragma once
#include "wire/message.h"

/* Returns a device's name within its node: "PCI" or "PCI/INSTANCE". */
char *device_name(struct arena *arena, const Pb__Device *device);
bool device_is_named(const Pb__Device *device, const char *name);

/* Returns a device's name in the cluster: "NODE/" followed by device_name. */
char *gpu_id(struct arena *arena, const char *node, const Pb__Device *device);

/* Returns the UUID of the place's GPU at this position, or NULL. */
static inline const char *place_uuid(const Pb__Placement *place, size_t position)
{
    return position < place->n_uuids && *place->uuids[position] ? place->uuids[position] : NULL;
}

/* Returns the id of the holder's job or claim. */
static inline const char *holder_id(const Pb__Holder *holder)
{
    return holder->job ? holder->job : holder->claim ? holder->claim : "-";
}

/* A GPU's holders and then its unclaimed use, as one list. */
static inline size_t gpu_count_users(const Pb__Gpu *gpu)
{
    return gpu->n_holders + gpu->n_unclaimed;
}

static inline Pb__Holder *gpu_user(const Pb__Gpu *gpu, size_t index)
{
    return index < gpu->n_holders ? gpu->holders[index] : gpu->unclaimed[index - gpu->n_holders];
}

/* The order of an inventory's devices. */
int device_compare(const Pb__Device *a, const Pb__Device *b);

/* Returns whether programs can compute through this kernel driver. Accepts NULL. */
bool device_driver_can_compute(const char *driver);

/* Returns the device files that a gres.conf would name: /dev/nvidia* for NVIDIA, and the render
 * node for others. The strings are borrowed. */
struct strings device_gres_files(struct arena *arena, const Pb__Device *device);

/* A GPU's device file is one of these followed by a number. */
#define GPU_FILE_PREFIXES                                                                          \
    "/dev/nvidia", "/dev/nvidia-caps/nvidia-cap", "/dev/dri/renderD", "/dev/dri/card"

/* Returns whether `path` has that form. */
bool device_is_gpu_file(const char *path);
