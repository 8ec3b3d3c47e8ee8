#include "core/cluster/disabled.h"

#include "base/text.h"
#include "core/cluster/card_key.h"
#include "core/cluster/hash.h"
#include "wire/device.h"

struct disabled_node {
    struct disabled_list list;
    UT_hash_handle hh;
    char name[];
};

static void remove_target(struct disabled_list *list, size_t index)
{
    struct strings cards = list->items[index].cards;
    for (size_t i = 0; i < cards.count; i++)
        free((char *)cards.items[i]);
    free(cards.items);
    free(list->items[index].target);
    free(list->items[index].reason);
    list->items[index] = list->items[--list->count];
}

static void entry_free(struct disabled_node *entry)
{
    while (entry->list.count)
        remove_target(&entry->list, entry->list.count - 1);
    free(entry->list.items);
    free(entry);
}

void disabled_clear(struct disabled_table *table)
{
    struct disabled_node *entry = table->nodes;
    HASH_CLEAR(hh, table->nodes);
    for (struct disabled_node *next; entry; entry = next) {
        next = entry->hh.next;
        entry_free(entry);
    }
}

void disabled_set(struct disabled_table *table, const char *target, const char *reason)
{
    size_t length = strcspn(target, "/");
    struct disabled_node *entry;
    HASH_FIND(hh, table->nodes, target, length, entry);
    if (!entry) {
        entry = xcalloc(1, sizeof(*entry) + length + 1);
        memcpy(entry->name, target, length);
        HASH_ADD_KEYPTR(hh, table->nodes, entry->name, length, entry);
    }

    struct disabled_list *list = &entry->list;
    size_t index = 0;
    while (index < list->count && !text_equal(list->items[index].target, target))
        index++;
    if (index < list->count)
        remove_target(list, index);
    if (reason) {
        list->items = xrealloc(list->items, (list->count + 1) * sizeof(*list->items));
        list->items[list->count++] =
            (struct disabled_target){.target = xstrdup(target), .reason = xstrdup(reason)};
    } else if (!list->count && table->nodes) {
        HASH_DEL(table->nodes, entry);
        entry_free(entry);
    }
}

void disabled_set_cards(struct disabled_list list, const char *target, struct strings cards)
{
    for (struct disabled_target *item = list.items; item < list.items + list.count; item++) {
        if (!cards.count || !text_equal(item->target, target))
            continue;
        item->cards = (struct strings){xcalloc(cards.count, sizeof(*cards.items)), cards.count};
        for (size_t i = 0; i < cards.count; i++)
            item->cards.items[i] = xstrdup(cards.items[i]);
    }
}

struct disabled_list disabled_of_node(const struct disabled_table *table, const char *name)
{
    struct disabled_node *entry;
    HASH_FIND_STR(table->nodes, name, entry);
    return entry ? entry->list : (struct disabled_list){0};
}

struct disabled_list disabled_all(const struct disabled_table *table, struct arena *arena)
{
    struct disabled_list all = {0};
    for (const struct disabled_node *entry = table->nodes; entry; entry = entry->hh.next)
        for (size_t i = 0; i < entry->list.count; i++)
            ARENA_APPEND(arena, all.items, all.count, entry->list.items[i]);
    return all;
}

struct disabled_target disabled_copy(struct arena *arena, struct disabled_target disabled)
{
    struct disabled_target copy = {.target = arena_strdup(arena, disabled.target),
                                   .reason = arena_strdup(arena, disabled.reason)};
    for (size_t i = 0; i < disabled.cards.count; i++)
        strings_add(arena, &copy.cards, arena_strdup(arena, disabled.cards.items[i]));
    return copy;
}

static bool names_gpu(const char *name, const struct gpu *gpu)
{
    return text_equal(name, gpu->device->pci) || device_is_named(gpu->device, name);
}

struct strings disabled_find_cards(struct arena *arena, const struct node *node, const char *target)
{
    const char *name = node_device_part(target);
    struct strings cards = {0};
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        struct card_key key = card_key_of(node, gpu);
        if (*key.text && (!*name || names_gpu(name, gpu)))
            strings_add(arena, &cards, arena_strdup(arena, key.text));
    }
    return cards;
}

void disabled_apply(const struct disabled_table *table, struct node *node)
{
    struct disabled_list list = disabled_of_node(table, node->name);
    for (struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        /* A reason that was given for the GPU itself goes before its node's. */
        gpu->disabled_reason = NULL;
        for (size_t i = 0; i < list.count; i++) {
            const char *name = node_device_part(list.items[i].target);
            if (*name ? names_gpu(name, gpu) : !gpu->disabled_reason)
                gpu->disabled_reason = list.items[i].reason;
        }
        gpu->facts.disabled = gpu->disabled_reason != NULL;
        gpu->details.disabled_reason_hash = hash_text(0, gpu->disabled_reason);
    }
}
