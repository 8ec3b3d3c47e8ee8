#include "wire/card.h"

#define COUNTS(X)                                                                                  \
    X(pcie_replays)                                                                                \
    X(link_errors)                                                                                 \
    X(lifetime_corrected_errors)                                                                   \
    X(lifetime_uncorrected_errors)                                                                 \
    X(sram_uncorrected_errors)                                                                     \
    X(retired_pages)                                                                               \
    X(banks_without_spare_rows)
#define READINGS(X) X(pcie_width) X(pcie_generation) COUNTS(X)

Pb__Device **card_fold_devices(struct arena *arena, Pb__Device *const *devices, size_t count)
{
    Pb__Device **folded = arena_alloc(arena, count * sizeof(*folded));
    struct bytes before = {0};
    for (size_t i = 0; i < count; i++) {
        Pb__Device *device = folded[i] = arena_copy(arena, devices[i], sizeof(*device));
        struct bytes card =
            device->card ? message_pack(arena, &device->card->base) : (struct bytes){0};
        if (card.size && bytes_equal(card, before)) {
            device->card = NULL;
            PB_SET(device, card_as_before, true);
        }
        before = card;
    }
    return folded;
}

void card_unfold_devices(const Pb__Inventory *inventory)
{
    for (size_t i = 0; i < inventory->n_devices; i++) {
        Pb__Device *device = inventory->devices[i];
        if (i && device->card_as_before)
            device->card = inventory->devices[i - 1]->card;
        device->has_card_as_before = device->card_as_before = false;
    }
}

static const Pb__Readings *normal_of(const Pb__Device *device, const Pb__GpuLoad *load)
{
    return device->card && card_normal_applies(load) ? device->card->normal : NULL;
}

void card_omit_normal(struct arena *arena, const Pb__Device *device, Pb__GpuLoad *load)
{
    const Pb__Readings *normal = normal_of(device, load), *all = load->readings;
    if (!normal || !all)
        return;
    Pb__Readings rest = PB__READINGS__INIT;
    bool any = false;
#define KEEP_IF_ODD(field)                                                                         \
    if (all->has_##field && (!normal->has_##field || all->field != normal->field))                 \
        any = PB_SET(&rest, field, all->field);
    READINGS(KEEP_IF_ODD)
    load->readings = any ? arena_copy(arena, &rest, sizeof(rest)) : NULL;
}

void card_restore_normal(struct arena *arena, const Pb__Device *device, Pb__GpuLoad *load)
{
    const Pb__Readings *normal = normal_of(device, load), *odd = load->readings;
    if (!normal)
        return;
    load->readings = arena_copy(arena, normal, sizeof(*normal));
#define TAKE_IF_ODD(field)                                                                         \
    if (odd && odd->has_##field)                                                                   \
        PB_COPY(load->readings, odd, field);
    READINGS(TAKE_IF_ODD)
}

Pb__Readings *card_find_normal(struct arena *arena, const Pb__Card *card,
                               const Pb__Readings *readings)
{
    if (!readings)
        return NULL;
    Pb__Readings *normal = PB_NEW(arena, readings);
#define EXPECT_ZERO(field) normal->has_##field = readings->has_##field;
    COUNTS(EXPECT_ZERO)
    if (readings->has_pcie_width && pcie_best_width(card->pcie))
        PB_SET(normal, pcie_width, pcie_best_width(card->pcie));
    if (readings->has_pcie_generation && pcie_best_generation(card->pcie))
        PB_SET(normal, pcie_generation, pcie_best_generation(card->pcie));
    return normal;
}

void card_share_with_slice(const Pb__GpuLoad *card, Pb__GpuLoad *slice)
{
    slice->readings = card->readings;
    PB_COPY(slice, card, link_sent_bytes_per_second);
    PB_COPY(slice, card, link_received_bytes_per_second);
}

void card_add_firmware(struct arena *arena, Pb__Card *card, const char *name, const char *version)
{
    if (!version)
        return;
    Pb__Firmware *firmware = PB_NEW(arena, firmware);
    firmware->name = (char *)name;
    firmware->version = (char *)version;
    PB_ADD(arena, card, firmwares, firmware);
}

static uint32_t lower_end(uint32_t device, uint32_t slot)
{
    return slot && slot < device ? slot : device;
}

uint32_t pcie_best_width(const Pb__PcieLimits *limits)
{
    return limits ? lower_end(limits->width, limits->slot_width) : 0;
}

uint32_t pcie_best_generation(const Pb__PcieLimits *limits)
{
    return limits ? lower_end(limits->generation, limits->slot_generation) : 0;
}
