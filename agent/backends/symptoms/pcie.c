#include "backends/symptoms/pcie.h"

#include "backends/pci_device.h"
#include "base/text.h"

#include <math.h>

enum {
    MAX_LANES = 16, /* QEMU's root ports claim 32, which says nothing of the real slot. */
    CLASS_VGA = 0x0300,
    PCI_VENDOR_AMD_BRIDGES = 0x1022, /* Those inside a Vega card. */
    SLOW_READINGS = 2, /* A GPU takes a moment to raise its speed when work arrives. */
};

static struct dir function_dir(const struct sample *sample, const char *address)
{
    return dir_sub(sample_dir(sample, PCI_DEVICES), "%s", address);
}

/* The speed reads "16.0 GT/s PCIe", "8 GT/s" or "Unknown". */
static struct pcie_speed read_speed(struct dir dir, const char *width_file, const char *speed_file)
{
    static const double rates[] = {2.5, 5, 8, 16, 32, 64, 128};
    struct pcie_speed speed = {0};
    uint64_t width;
    if (!dir_u64(dir, width_file, &width) || !width || width > MAX_LANES)
        return speed;
    speed.width = (uint32_t)width;
    double rate = strtod(text_or(dir_text(dir, speed_file), ""), NULL);
    for (uint32_t i = 0; i < ARRAY_LEN(rates); i++)
        if (fabs(rate - rates[i]) < 0.1)
            speed.generation = i + 1;
    return speed;
}

static struct pcie_speed read_most(struct dir dir)
{
    return read_speed(dir, "max_link_width", "max_link_speed");
}

/* AMD's and Intel's cards have a switch of their own, behind which the link's figures are made up.
 * The real link is that switch's uplink. */
static bool is_inside_card(uint16_t vendor, struct dir bridge)
{
    uint16_t maker = pci_device_ids(bridge).vendor;
    return (vendor == PCI_VENDOR_AMD && (maker == vendor || maker == PCI_VENDOR_AMD_BRIDGES)) ||
           (vendor == PCI_VENDOR_INTEL && maker == vendor);
}

static void set_limits(struct pcie_path *path)
{
    const struct pcie_link *own = path->links;
    Pb__PcieLimits *limits = &path->limits;
    pb__pcie_limits__init(limits);
    limits->has_width = (limits->width = own->most.width) != 0;
    limits->has_generation = (limits->generation = own->most.generation) != 0;
    limits->has_slot_width = (limits->slot_width = own->slot.width) != 0;
    limits->has_slot_generation = (limits->slot_generation = own->slot.generation) != 0;
}

/* After the root complex, the steps of a path are the upper and the lower end of each link. */
static void explore(struct pcie_path *path, const struct sample *sample, const char *pci_path)
{
    struct strings steps = strings_split(sample->arena, pci_path, "/");
    if (steps.count < 2)
        return;
    size_t lower = steps.count - 1;
    struct dir device = function_dir(sample, steps.items[lower]);
    uint64_t class = 0;
    dir_hex(device, "class", &class);
    path->narrows_when_idle = class >> 8 == CLASS_VGA;
    uint16_t vendor = pci_device_ids(device).vendor;
    if (lower > 3 && is_inside_card(vendor, function_dir(sample, steps.items[lower - 2])))
        lower -= 2;
    else if (vendor == PCI_VENDOR_INTEL && read_most(device).width == 1)
        return;

    for (; path->n_links < MAX_PCIE_LINKS; lower -= 2) {
        struct pcie_link link = {.most = read_most(function_dir(sample, steps.items[lower]))};
        if (!link.most.width || !pci_parse(steps.items[lower], &link.address))
            break;
        if (lower > 1)
            link.slot = read_most(function_dir(sample, steps.items[lower - 1]));
        path->links[path->n_links++] = link;
        if (lower <= 3)
            break;
    }
    set_limits(path);
}

static uint32_t higher(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

void pcie_compare(struct pcie_path *path, const struct pcie_path *like)
{
    path->best_seen.width = higher(path->best_seen.width, like->links->now.width);
    path->best_seen.generation = higher(path->best_seen.generation, like->links->now.generation);
}

bool pcie_read(struct pcie_path *path, const struct sample *sample, const char *pci_path)
{
    if (!path->explored)
        explore(path, sample, pci_path);
    path->explored = true;
    if (!path->links->address)
        return false;
    for (struct pcie_link *link = path->links; link < path->links + path->n_links; link++)
        link->now = read_speed(function_dir(sample, pci_format(sample->arena, link->address)),
                               "current_link_width", "current_link_speed");
    return true;
}

void pcie_take(struct pcie_path *path, const Pb__PcieLimits *limits, const Pb__Readings *readings)
{
    if (!limits || !readings)
        return;
    path->links[0] = (struct pcie_link){.most = {limits->width, limits->generation},
                                        .slot = {limits->slot_width, limits->slot_generation},
                                        .now = {readings->pcie_width, readings->pcie_generation}};
    path->n_links = 1;
    set_limits(path);
}

static uint32_t expect(uint32_t most, uint32_t slot, uint32_t seen)
{
    uint32_t allowed = slot ? slot : seen;
    return allowed < most ? allowed : most;
}

static struct pcie_speed expected_of(const struct pcie_path *path, const struct pcie_link *link)
{
    struct pcie_speed seen = link == path->links ? path->best_seen : (struct pcie_speed){0};
    return (struct pcie_speed){
        expect(link->most.width, link->slot.width, seen.width),
        expect(link->most.generation, link->slot.generation, seen.generation)};
}

static bool is_slow(const struct pcie_path *path, const struct pcie_link *link)
{
    return link->now.generation && link->now.generation < expected_of(path, link).generation;
}

/* Once a link has been slow under load, it counts as slow until it is seen at full speed. */
void pcie_judge(struct pcie_path *path, bool busy)
{
    bool slow = false;
    for (size_t i = 0; i < path->n_links; i++)
        slow = slow || is_slow(path, &path->links[i]);
    if (!slow || (!busy && path->slow_readings < SLOW_READINGS))
        path->slow_readings = 0;
    else if (path->slow_readings < SLOW_READINGS)
        path->slow_readings++;
}

Pb__PcieShortfall *pcie_shortfall(const struct pcie_path *path, struct arena *arena)
{
    for (const struct pcie_link *link = path->links; link < path->links + path->n_links; link++) {
        struct pcie_speed expected = expected_of(path, link);
        bool slow = is_slow(path, link) && path->slow_readings == SLOW_READINGS;
        bool may_be_resting = path->narrows_when_idle && link->now.generation == 1;
        bool narrow = link->now.width && link->now.width < expected.width && !may_be_resting;
        if (!slow && !narrow)
            continue;
        Pb__PcieShortfall *shortfall = PB_NEW(arena, pcie_shortfall);
        PB_SET(shortfall, width, link->now.width);
        PB_SET(shortfall, expected_width, higher(expected.width, link->now.width));
        if (slow) {
            PB_SET(shortfall, generation, link->now.generation);
            PB_SET(shortfall, expected_generation, expected.generation);
        }
        if (link != path->links)
            shortfall->bridge = pci_format(arena, link->address);
        return shortfall;
    }
    return NULL;
}
