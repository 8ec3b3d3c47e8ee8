#include "core/placement/same_label.h"

#include "core/cluster/hash.h"

uint64_t same_label_hash(const struct node *node, const char *name)
{
    const char *value = labels_find(node->labels.list, name);
    return value ? hash_text(0, value) | 1 : 0;
}

struct same_label same_label_sort(struct arena *arena, struct node_classes *classes,
                                  const char *name)
{
    struct same_label same = {
        .value_of = arena_alloc(arena, classes->nodes.count * sizeof(*same.value_of))};
    struct hash_map by_hash = {0};
    for (size_t n = 0; n < classes->nodes.count; n++) {
        if (!classes->class_of[n])
            continue;
        node_list_prefetch_labels(classes->nodes, n);
        uint64_t hash = same_label_hash(classes->nodes.items[n], name);
        if (!hash) {
            classes->class_of[n]->count--;
            classes->class_of[n] = NULL;
            same.n_lacking++;
            continue;
        }
        if ((same.value_of[n] = hash_map_get(&by_hash, hash)))
            continue;
        same.value_of[n] = ARENA_NEW(arena, struct label_value);
        same.value_of[n]->hash = hash;
        hash_map_put(arena, &by_hash, hash, same.value_of[n]);
        ARENA_APPEND(arena, same.values, same.n_values, same.value_of[n]);
    }
    return same;
}
