#include "core/findings/traits.h"

#include "base/text.h"
#include "core/cluster/hash.h"
#include "core/cluster/hash_map.h"
#include "wire/degraded.h"
#include "wire/topology.h"

struct reader {
    struct arena *arena;
    struct traits traits;
    struct strings cards;   /* Their addresses. */
    struct hash_map models; /* A set. */
    bool has_slots;
};

static void add(struct reader *reader, struct trait trait)
{
    if (!trait.value)
        return;
    trait.part = arena_strdup(reader->arena, trait.part);
    trait.value = arena_strdup(reader->arena, trait.value);
    ARENA_APPEND(reader->arena, reader->traits.items, reader->traits.count, trait);

    const uint64_t numbers[] = {trait.type, trait.subject, trait.port};
    uint64_t hash = hash_bytes(reader->traits.hash, numbers, sizeof(numbers));
    for (size_t i = 0; i < trait.addresses.count; i++)
        hash = hash_text(hash, trait.addresses.items[i]);
    reader->traits.hash = hash_text(hash_text(hash, trait.part), trait.value);
}

static void add_count(struct reader *reader, enum trait_type type, struct strings addresses)
{
    sort(addresses.items, addresses.count, sizeof(*addresses.items), text_compare_items);
    add(reader, (struct trait){type, .value = arena_printf(reader->arena, "%zu", addresses.count),
                               .amount = (double)addresses.count, .addresses = addresses});
}

/* A slice has its card's PCI id, but may have another model's name. */
static uint64_t model_of(const Pb__Device *device)
{
    return hash_text(0, text_or(device->pci_id, device->model));
}

static void read_card(struct reader *reader, const Pb__Device *device)
{
    struct arena *arena = reader->arena;
    uint64_t model = model_of(device);
    const char *pci = device->pci;
    add(reader, (struct trait){TRAIT_DRIVER, model, pci, .value = device->driver_version});
    add(reader, (struct trait){TRAIT_FIRMWARE, model, pci, .value = device->firmware});
    const Pb__Card *card = device->card;
    if (!card)
        return;
    reader->has_slots = reader->has_slots || (card->pcie && card->pcie->has_slot_width);
    if (card->has_power_limit_watts)
        add(reader,
            (struct trait){TRAIT_POWER_LIMIT, model, pci,
                           .value = arena_printf(arena, "%.0f W", card->power_limit_watts)});
    if (card->has_ecc)
        add(reader, (struct trait){TRAIT_ECC, model, pci, .value = card->ecc ? "on" : "off"});
    /* Links that the agent misses are a finding already. */
    uint32_t links = card->links_up > card->links_expected ? card->links_up : card->links_expected;
    if (card->has_links_up)
        add(reader, (struct trait){TRAIT_LINKS, model, pci,
                                   .value = arena_printf(arena, "%u", links), .amount = links});
}

static void read_cards(struct reader *reader, Pb__Device *const *devices, size_t count,
                       bool in_service)
{
    for (size_t i = 0; i < count; i++) {
        const Pb__Device *device = devices[i];
        if (i && text_equal(device->pci, devices[i - 1]->pci))
            continue;
        reader->traits.n_cards += in_service;
        if (device->integrated)
            continue;
        strings_add(reader->arena, &reader->cards, arena_strdup(reader->arena, device->pci));
        if (hash_map_put(reader->arena, &reader->models, model_of(device), NULL))
            reader->traits.kind += model_of(device);
        if (in_service)
            read_card(reader, device);
    }
}

/* A port that the agent knows to be down or slow is a finding already. */
static void read_port(struct reader *reader, const Pb__Nic *nic, const Pb__Port *port)
{
    bool active = degraded_port_is_active(port), cabled = active || port->has_down_ms;
    uint64_t place = hash_number(hash_text(hash_text(0, nic->pci), nic->pci_id), port->number);
    if (port->state)
        add(reader, (struct trait){TRAIT_PORT_CABLED, place, nic->name, port->number,
                                   .value = cabled ? "a link" : "no link", .amount = cabled});
    if (active && port->rate_gbps > 0 && !degraded_port_is_slow(port))
        add(reader, (struct trait){TRAIT_PORT_RATE, hash_text(place, port->link_layer), nic->name,
                                   port->number,
                                   .value = arena_printf(reader->arena, "%g Gb/s", port->rate_gbps),
                                   .amount = port->rate_gbps});
}

static void read_adapters(struct reader *reader, const struct node *node)
{
    AUTO(arena) scratch = arena_new();
    const Pb__Inventory *inventory = node->inventory;
    const Pb__Load *load = inventory->n_nics ? node_unpack_load(node, scratch) : NULL;
    struct strings addresses = {0};
    for (size_t i = 0; i < inventory->n_nics; i++) {
        const Pb__Nic *nic = topology_join_nic(scratch, inventory->nics[i], load);
        if (!nic->pci || !nic->name)
            continue;
        strings_add(reader->arena, &addresses, arena_strdup(reader->arena, nic->pci));
        add(reader,
            (struct trait){TRAIT_ADAPTER_FIRMWARE, hash_text(hash_text(0, nic->pci_id), nic->board),
                           nic->name, .value = nic->firmware});
        for (size_t p = 0; p < nic->n_ports; p++)
            read_port(reader, nic, nic->ports[p]);
    }
    add_count(reader, TRAIT_ADAPTERS, addresses);
}

static uint64_t find_kind(const struct reader *reader, const Pb__Inventory *inventory)
{
    /* With 7 GPUs a node has lost one of 8, but with 4 it is built that way. */
    uint64_t size = 1;
    while (size < reader->cards.count)
        size *= 2;
    const uint64_t numbers[] = {size, inventory->simulated, reader->has_slots};
    uint64_t kind = hash_bytes(reader->traits.kind, numbers, sizeof(numbers));
    for (size_t i = 0; inventory->cpu && i < inventory->cpu->n_socket_cores; i++)
        kind = hash_number(kind, inventory->cpu->socket_cores[i]);
    return kind;
}

struct traits traits_of_node(struct arena *arena, const struct node *node)
{
    struct reader reader = {.arena = arena};
    const Pb__Inventory *inventory = node->inventory;
    read_cards(&reader, inventory->devices, inventory->n_devices, true);
    /* The first are left out on purpose, and the second are a finding already. */
    read_cards(&reader, inventory->ignored, inventory->n_ignored, false);
    read_cards(&reader, node->missing, node->n_missing, false);
    /* Nodes with no GPU have too little in common to be a kind. */
    if (reader.cards.count) {
        add_count(&reader, TRAIT_GPUS, reader.cards);
        read_adapters(&reader, node);
    }
    reader.traits.kind = find_kind(&reader, inventory);
    reader.traits.hash =
        hash_number(reader.traits.hash + reader.traits.n_cards, reader.traits.kind) | 1;
    return reader.traits;
}
