/* What `inventory` can group by beyond a GPU's facts. These are no facts, because each would split
 * the classes of nodes that every other count goes through. */
#pragma once
#include "wire/message.h"

enum gpu_setting {
    SETTING_POWER_LIMIT,
    SETTING_ECC,
    SETTING_LINKS,
    SETTING_PCIE_WIDTH,
    SETTING_PCIE_GENERATION,
    SETTING_CLIQUE,
    SETTING_NODE_GPUS,
    SETTING_NODE_ADAPTERS,
    GPU_SETTINGS,
};

/* What is unknown is zeroed. */
struct gpu_settings {
    const char *firmware, *fabric_cluster;
    uint64_t numbers[GPU_SETTINGS]; /* Each is one more than its value. */
};

/* A card counts once, however many slices it has. */
size_t gpu_settings_count_cards(const Pb__Inventory *inventory);

/* The texts are borrowed from the device. */
struct gpu_settings gpu_settings_of(const Pb__Device *device, size_t n_cards, size_t n_adapters);

uint64_t gpu_settings_hash(const struct gpu_settings *settings);
int gpu_settings_compare(const struct gpu_settings *a, const struct gpu_settings *b);
