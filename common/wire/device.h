/* What follows from a device's description, alike for the agent, the aggregator and the CLI. */
#pragma once
#include "wire/message.h"

/* "PCI", or "PCI/INSTANCE": how a device is named within its node. */
char *device_name(struct arena *arena, const Pb__Device *device);

/* "NODE/" and that: how it is named in the cluster. */
char *gpu_id(struct arena *arena, const char *node, const Pb__Device *device);

/* The order of an inventory's devices. */
int device_compare(const Pb__Device *a, const Pb__Device *b);

/* Those of its files that a gres.conf names: NVIDIA's own, or else the render node. Borrowed. */
struct strings device_gres_files(struct arena *arena, const Pb__Device *device);
