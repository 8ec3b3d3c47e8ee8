/* Watches the PCIe links between a device and its root port. */
#pragma once
#include "backends/backend.h"

#define MAX_PCIE_LINKS 6

struct pcie_speed {
    uint32_t width, generation; /* 0 if unknown. */
};

struct pcie_link {
    pci_address address;          /* Of its lower end. */
    struct pcie_speed most, slot; /* What its lower and its upper end can do. */
    struct pcie_speed now;
};

/* A zeroed one is ready for use. */
struct pcie_path {
    struct pcie_link links[MAX_PCIE_LINKS]; /* The device's own link comes first. */
    size_t n_links;
    bool explored;
    bool narrows_when_idle;      /* A desktop GPU may shed lanes as well as speed to save power. */
    struct pcie_speed best_seen; /* On its own link, or on that of a like device of the node. */
    unsigned slow_readings;      /* In a row, while it was busy. */
    Pb__PcieLimits limits;       /* Valid if there is a link. */
};

/* Reads the links from sysfs, which wakes a suspended device. Returns false if it has none. */
bool pcie_read(struct pcie_path *path, const struct sample *sample, const char *pci_path);

/* Takes the device's own link from its driver, for where sysfs does not show it. */
void pcie_take(struct pcie_path *path, const Pb__PcieLimits *limits, const Pb__Readings *readings);

/* Where the slot cannot be seen, a link is expected to do as well as that of a like device. */
void pcie_compare(struct pcie_path *path, const struct pcie_path *like);

/* Call it after each reading. `busy` says that the device has no reason to save power. */
void pcie_judge(struct pcie_path *path, bool busy);

/* Returns NULL if every link does what it should. */
Pb__PcieShortfall *pcie_shortfall(const struct pcie_path *path, struct arena *arena);
