#include "lost_links.h"

#include "base/text.h"

static Pb__LostLinks *find(const struct lost_links *lost, struct linked_part part)
{
    for (size_t i = 0; i < lost->count; i++) {
        Pb__LostLinks *item = &lost->items[i];
        if (item->port == part.port && text_equal(item->pci, part.pci) &&
            text_equal(item->pci_id, text_or(part.pci_id, "")))
            return item;
    }
    return NULL;
}

uint32_t lost_links_expected(const struct lost_links *lost, struct linked_part part)
{
    const Pb__LostLinks *item = find(lost, part);
    return item ? item->expected : 0;
}

static Pb__LostLinks *add(struct lost_links *lost, struct linked_part part)
{
    lost->items = xrealloc(lost->items, (lost->count + 1) * sizeof(*lost->items));
    Pb__LostLinks *item = &lost->items[lost->count++];
    pb__lost_links__init(item);
    item->pci = xstrdup(part.pci);
    item->pci_id = xstrdup(text_or(part.pci_id, ""));
    PB_SET(item, port, part.port);
    return item;
}

static void drop(struct lost_links *lost, Pb__LostLinks *item)
{
    free(item->pci);
    free(item->pci_id);
    *item = lost->items[--lost->count];
}

void lost_links_set(struct lost_links *lost, struct linked_part part, uint32_t expected)
{
    Pb__LostLinks *item = find(lost, part);
    if (!part.pci || expected == (item ? item->expected : 0))
        return;
    lost->changed = true;
    item = item ? item : add(lost, part);
    PB_SET(item, expected, expected);
    if (!expected)
        drop(lost, item);
}

void lost_links_clear(struct lost_links *lost, struct arena *arena, struct strings *lines)
{
    lost->changed |= lost->count > 0;
    lost->forgiven = true;
    while (lost->count) {
        Pb__LostLinks *item = &lost->items[lost->count - 1];
        if (lines)
            strings_add(arena, lines,
                        item->port ? arena_printf(arena, "adapter %s: port %u is down", item->pci,
                                                  item->port)
                                   : arena_printf(arena, "GPU %s: links are down", item->pci));
        drop(lost, item);
    }
    free(TAKE(lost->items));
}
