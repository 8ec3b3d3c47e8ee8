#include "core/cluster/gpu_settings.h"

#include "base/text.h"
#include "core/cluster/hash.h"
#include "wire/card.h"

#define MOST_WATTS 1e6

size_t gpu_settings_count_cards(const Pb__Inventory *inventory)
{
    size_t count = 0;
    for (size_t i = 0; i < inventory->n_devices; i++)
        count += !i || !text_equal(inventory->devices[i]->pci, inventory->devices[i - 1]->pci);
    return count;
}

static uint64_t number(bool known, uint64_t value)
{
    return known ? value + 1 : 0;
}

struct gpu_settings gpu_settings_of(const Pb__Device *device, size_t n_cards, size_t n_adapters)
{
    static const Pb__Card unknown = PB__CARD__INIT;
    const Pb__Card *card = device->card ? device->card : &unknown;
    bool has_limit = card->power_limit_watts > 0 && card->power_limit_watts < MOST_WATTS;
    uint32_t width = pcie_best_width(card->pcie), generation = pcie_best_generation(card->pcie);
    return (struct gpu_settings){
        device->firmware,
        card->fabric_cluster,
        {[SETTING_POWER_LIMIT] =
             number(has_limit, has_limit ? (uint64_t)(2 * card->power_limit_watts + 1) / 2 : 0),
         [SETTING_ECC] = number(card->has_ecc, card->ecc),
         [SETTING_LINKS] = number(card->has_links_up, card->links_up),
         [SETTING_PCIE_WIDTH] = number(width, width),
         [SETTING_PCIE_GENERATION] = number(generation, generation),
         [SETTING_CLIQUE] = number(card->has_fabric_clique, card->fabric_clique),
         [SETTING_NODE_GPUS] = number(true, n_cards),
         [SETTING_NODE_ADAPTERS] = number(true, n_adapters)}};
}

uint64_t gpu_settings_hash(const struct gpu_settings *settings)
{
    return hash_bytes(hash_text(hash_text(0, settings->firmware), settings->fabric_cluster),
                      settings->numbers, sizeof(settings->numbers));
}

int gpu_settings_compare(const struct gpu_settings *a, const struct gpu_settings *b)
{
    int order = text_compare(a->firmware, b->firmware);
    order = order ? order : text_compare(a->fabric_cluster, b->fabric_cluster);
    for (size_t i = 0; i < GPU_SETTINGS && !order; i++)
        order = COMPARE(a->numbers[i], b->numbers[i]);
    return order;
}
