/* Keeps reports small: like cards are described once, and normal readings are left out. */
#pragma once
#include "wire/message.h"

/* Returns the devices as an Inventory is sent, with `card_as_before` wherever it applies. */
Pb__Device **card_fold_devices(struct arena *arena, Pb__Device *const *devices, size_t count);

/* Undoes that in an inventory that has been received. Like devices then point at one Card. */
void card_unfold_devices(const Pb__Inventory *inventory);

/* Returns whether Card.normal applies to this sample. */
static inline bool card_normal_applies(const Pb__GpuLoad *load)
{
    return !load->condition && !load->suspended;
}

/* These two remove and restore the readings that have their normal value. */
void card_omit_normal(struct arena *arena, const Pb__Device *device, Pb__GpuLoad *load);
void card_restore_normal(struct arena *arena, const Pb__Device *device, Pb__GpuLoad *load);

/* Returns the Card.normal of a card with these readings, or NULL if there are none. */
Pb__Readings *card_find_normal(struct arena *arena, const Pb__Card *card,
                               const Pb__Readings *readings);

/* Gives a slice the readings and the link traffic of its whole card. */
void card_share_with_slice(const Pb__GpuLoad *card, Pb__GpuLoad *slice);

/* The strings are borrowed. Nothing is added if `version` is NULL. */
void card_add_firmware(struct arena *arena, Pb__Card *card, const char *name, const char *version);

/* The width and generation that a link should have, or 0 if that is unknown. */
uint32_t pcie_best_width(const Pb__PcieLimits *limits);
uint32_t pcie_best_generation(const Pb__PcieLimits *limits);
