/* What is compared between the nodes of a kind. A value that is not known gives no trait. */
#pragma once
#include "core/cluster/node.h"

enum trait_type {
    TRAIT_DRIVER,
    TRAIT_FIRMWARE,
    TRAIT_POWER_LIMIT,
    TRAIT_ECC,
    TRAIT_LINKS,
    TRAIT_GPUS,
    TRAIT_ADAPTERS,
    TRAIT_ADAPTER_FIRMWARE,
    TRAIT_PORT_CABLED,
    TRAIT_PORT_RATE,
};

struct trait {
    enum trait_type type;
    uint64_t subject; /* Only traits with the same type and subject are compared. */
    const char *part; /* The name of the card or adapter. NULL for the whole node. */
    uint32_t port;
    const char *value; /* For people: "350 W". */
    double amount;     /* Where having less is the fault: how much it has. */
    /* Of a count of GPUs or adapters: the address of each. An adapter's name can shift. */
    struct strings addresses;
};

struct traits {
    /* Nodes are of one kind if they have the same models of GPU and about as many of them, the same
     * number of sockets and cores, and PCIe slots that can or cannot be seen, as in a virtual
     * machine. */
    uint64_t kind;
    uint64_t hash; /* Of all this. It is never 0. */
    size_t n_cards;
    struct trait *items;
    size_t count;
};

/* The result borrows nothing from the node. */
struct traits traits_of_node(struct arena *arena, const struct node *node);
