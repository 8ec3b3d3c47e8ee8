#include "core/cluster/hash_map.h"

#include "core/cluster/hash.h"

void hash_map_reserve(struct arena *arena, struct hash_map *map, size_t count)
{
    if (2 * count <= map->capacity)
        return;
    struct hash_map old = *map;
    *map = (struct hash_map){.capacity = 4};
    while (map->capacity < 2 * count)
        map->capacity *= 2;
    map->keys = arena_alloc(arena, map->capacity * sizeof(*map->keys));
    for (size_t i = 0; i < old.capacity; i++)
        if (old.keys[i])
            hash_map_put(arena, map, old.keys[i], old.values ? old.values[i] : NULL);
}

bool hash_map_put(struct arena *arena, struct hash_map *map, uint64_t hash, void *value)
{
    hash_map_reserve(arena, map, map->count + 1);
    size_t slot = hash_map_slot(map, hash);
    bool added = !map->keys[slot];
    map->keys[slot] = hash | 1;
    map->count += added;
    if (value && !map->values)
        map->values = arena_alloc(arena, map->capacity * sizeof(*map->values));
    if (value)
        map->values[slot] = value;
    return added;
}

struct hash_map hash_map_of_words(struct arena *arena, const char *list)
{
    struct strings words = strings_split(arena, list, ",");
    struct hash_map set = {0};
    for (size_t i = 0; i < words.count; i++)
        hash_map_put(arena, &set, hash_text(0, words.items[i]), NULL);
    return set;
}
