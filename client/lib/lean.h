/* What a watch with the option `lean` keeps. At 80,000 GPUs, the devices, engines and processes are
 * most of a mirror's memory, and unpacking them is most of its time. */
#pragma once
#include "wire/message.h"

struct lean_device;

/* A zeroed one is empty. Most nodes have the same cards in the same slots, so it stays small. */
struct lean_devices {
    struct arena *arena;
    struct lean_device *table;
};

void lean_devices_clear(struct lean_devices *devices);

/* Finds or adds a device that has only the place and the memory size of this one. */
Pb__Device *lean_devices_share(struct lean_devices *devices, const Pb__Device *device);

/* A copy of the row that borrows from it, without its device. It always has a load, with only the
 * fields that are single numbers, booleans or enums. */
Pb__Gpu *lean_gpu(struct arena *arena, const Pb__Gpu *gpu);

/* Reads a Sample's node, ids and age, and such a load for each GPU. It skips all else unread, and
 * checks the numbers as message_decode does. The texts are fit only to be compared with known ones.
 * NULL if the bytes are malformed. */
Pb__Sample *lean_sample_decode(struct arena *arena, struct bytes bytes);
