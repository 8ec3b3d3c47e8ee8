/* The objects of one kind that the core has, by their keys. A uthash table would take four times
 * the memory, which is as much as half the objects themselves. */
#pragma once
#include "base/base.h"

struct sent {
    uint64_t key; /* Never 0, which marks an empty slot. */
    uint64_t hash;
    bool listed; /* It has been seen since the last listing began. */
};

/* Starts zeroed. The caller frees `slots`. */
struct sent_table {
    struct sent *slots;
    size_t count, capacity;
};

/* A pointer is valid until the next addition or removal. A removal may move another into its slot.
 */
struct sent *sent_find(const struct sent_table *table, uint64_t key);
struct sent *sent_add(struct sent_table *table, uint64_t key);
void sent_remove(struct sent_table *table, struct sent *sent);
