/* How far apart a node's devices are. */
#pragma once
#include "wire/message.h"

/* Where a GPU or an adapter sits. PLACE_OF takes either. */
struct place {
    const char *pci_path;
    bool has_numa_node;
    uint32_t numa_node;
};
#define PLACE_OF(device)                                                                           \
    ((struct place){(device)->pci_path, (device)->has_numa_node, (device)->numa_node})

/* Returns UNSPECIFIED if the distance is unknown. `numa_nodes` is how many the machine has, or
 * 0. */
Pb__Distance topology_pci_distance(struct place a, struct place b, uint32_t numa_nodes);

/* How many NVLinks join two GPUs, directly or through switches. */
uint32_t topology_count_nvlinks(const Pb__Device *a, const Pb__Device *b);

/* Gives `node` the inventory's adapters, each with its distance to every GPU, and with its ports
 * from `load` unless that is NULL. */
void topology_add_nics(struct arena *arena, Pb__NodeReply *node, const Pb__Inventory *inventory,
                       const Pb__Load *load);

/* Returns a copy of an inventory's adapter with its ports and symptoms. `load` may be NULL. */
Pb__Nic *topology_join_nic(struct arena *arena, const Pb__Nic *listed, const Pb__Load *load);
