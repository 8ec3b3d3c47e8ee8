#include "wire/topology.h"

#include "base/text.h"

/* A switch is two steps of a path: its upstream and its downstream port. */
#define STEPS_PER_SWITCH 2

Pb__Distance topology_pci_distance(struct place a, struct place b, uint32_t numa_nodes)
{
    AUTO(arena) arena = arena_new();
    struct strings left = strings_split(arena, a.pci_path, "/"),
                   right = strings_split(arena, b.pci_path, "/");
    size_t shared = 0;
    while (shared < left.count && shared < right.count &&
           text_equal(left.items[shared], right.items[shared]))
        shared++;

    if (shared > 1)
        return left.count - shared > STEPS_PER_SWITCH || right.count - shared > STEPS_PER_SWITCH
                   ? PB__DISTANCE__DISTANCE_PXB
                   : PB__DISTANCE__DISTANCE_PIX;
    if (shared == 1)
        return PB__DISTANCE__DISTANCE_PHB;
    bool placed = a.has_numa_node && b.has_numa_node;
    if (placed && a.numa_node != b.numa_node)
        return PB__DISTANCE__DISTANCE_SYS;
    bool on_one_node = placed || numa_nodes == 1;
    return on_one_node && left.count && right.count ? PB__DISTANCE__DISTANCE_NODE
                                                    : PB__DISTANCE__DISTANCE_UNSPECIFIED;
}

static uint32_t links_to(const Pb__Device *from, const char *peer)
{
    uint32_t count = 0;
    for (size_t i = 0; i < from->n_links; i++)
        if (peer ? text_equal(from->links[i]->peer, peer) : from->links[i]->switched)
            count += from->links[i]->count;
    return count;
}

uint32_t topology_count_nvlinks(const Pb__Device *a, const Pb__Device *b)
{
    uint32_t up = links_to(a, NULL), down = links_to(b, NULL);
    return links_to(a, b->pci) + (up < down ? up : down);
}

static void add_distances(struct arena *arena, Pb__Nic *nic, const Pb__Inventory *inventory)
{
    nic->n_distances = 0;
    for (size_t i = 0; i < inventory->n_devices; i++) {
        const Pb__Device *device = inventory->devices[i];
        Pb__Distance distance =
            topology_pci_distance(PLACE_OF(nic), PLACE_OF(device), inventory->numa_nodes);
        if (!distance || (i && text_equal(device->pci, inventory->devices[i - 1]->pci)))
            continue;
        Pb__GpuDistance *entry = PB_NEW(arena, gpu_distance);
        entry->pci = device->pci;
        PB_SET(entry, distance, distance);
        PB_ADD(arena, nic, distances, entry);
    }
}

Pb__Nic *topology_join_nic(struct arena *arena, const Pb__Nic *listed, const Pb__Load *load)
{
    Pb__Nic *nic = arena_copy(arena, listed, sizeof(*nic));
    for (size_t n = 0; load && n < load->n_nics; n++) {
        if (text_equal(load->nics[n]->name, nic->name)) {
            PB_BORROW(nic, load->nics[n], ports);
            nic->symptoms = load->nics[n]->symptoms;
        }
    }
    return nic;
}

void topology_add_nics(struct arena *arena, Pb__NodeReply *node, const Pb__Inventory *inventory,
                       const Pb__Load *load)
{
    for (size_t i = 0; i < inventory->n_nics; i++) {
        Pb__Nic *nic = topology_join_nic(arena, inventory->nics[i], load);
        add_distances(arena, nic, inventory);
        PB_ADD(arena, node, nics, nic);
    }
}
