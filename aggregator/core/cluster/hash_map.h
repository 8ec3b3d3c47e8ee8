/* A table in an arena, with hashes from hash.h as its keys. It is for scans that look one up for
 * each GPU, where uthash would take ten times as long. It can also serve as a set. */
#pragma once
#include "base/arena.h"
#include "core/cluster/prefetch.h"

/* Starts zeroed. */
struct hash_map {
    uint64_t *keys; /* With the lowest bit set, or 0 for an empty slot. */
    void **values;  /* NULL in a set. */
    size_t count, capacity;
};

static inline size_t hash_map_slot(const struct hash_map *map, uint64_t hash)
{
    size_t slot = (hash >> 1) & (map->capacity - 1);
    while (map->keys[slot] && map->keys[slot] != (hash | 1))
        slot = (slot + 1) & (map->capacity - 1);
    return slot;
}

static inline bool hash_map_has(const struct hash_map *map, uint64_t hash)
{
    return map->count && map->keys[hash_map_slot(map, hash)];
}

static inline void hash_map_prefetch(const struct hash_map *map, uint64_t hash)
{
    if (map->capacity)
        prefetch(&map->keys[(hash >> 1) & (map->capacity - 1)]);
}

/* NULL if the hash has no value. */
static inline void *hash_map_get(const struct hash_map *map, uint64_t hash)
{
    return map->values ? map->values[hash_map_slot(map, hash)] : NULL;
}

/* Makes room for `count` keys in all. */
void hash_map_reserve(struct arena *arena, struct hash_map *map, size_t count);

/* Returns whether the hash is new. `value` may be NULL. */
bool hash_map_put(struct arena *arena, struct hash_map *map, uint64_t hash, void *value);

/* The set of `hash_text(0, word)` for the words of a list with commas, which may be NULL. */
struct hash_map hash_map_of_words(struct arena *arena, const char *list);
