#include "kubernetes/sent.h"

#define FIRST_CAPACITY 16

static size_t home_of(const struct sent_table *table, uint64_t key)
{
    return (key >> 1) & (table->capacity - 1);
}

static struct sent *slot_for(const struct sent_table *table, uint64_t key)
{
    size_t at = home_of(table, key);
    while (table->slots[at].key && table->slots[at].key != key)
        at = (at + 1) & (table->capacity - 1);
    return &table->slots[at];
}

struct sent *sent_find(const struct sent_table *table, uint64_t key)
{
    struct sent *slot = table->count ? slot_for(table, key) : NULL;
    return slot && slot->key ? slot : NULL;
}

struct sent *sent_add(struct sent_table *table, uint64_t key)
{
    if (table->count >= table->capacity / 8 * 7) {
        struct sent_table old = *table;
        table->capacity = old.capacity ? 2 * old.capacity : FIRST_CAPACITY;
        table->slots = xcalloc(table->capacity, sizeof(*table->slots));
        for (size_t i = 0; i < old.capacity; i++)
            if (old.slots[i].key)
                *slot_for(table, old.slots[i].key) = old.slots[i];
        free(old.slots);
    }
    struct sent *slot = slot_for(table, key);
    *slot = (struct sent){.key = key};
    table->count++;
    return slot;
}

/* Those that had to pass over the slot move up, so that no search ends early. */
void sent_remove(struct sent_table *table, struct sent *sent)
{
    size_t mask = table->capacity - 1, hole = (size_t)(sent - table->slots);
    for (size_t at = (hole + 1) & mask; table->slots[at].key; at = (at + 1) & mask) {
        if (((at - home_of(table, table->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            table->slots[hole] = table->slots[at];
            hole = at;
        }
    }
    table->slots[hole].key = 0;
    table->count--;
}
