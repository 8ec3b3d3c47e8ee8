#include "gres/host_index.h"

#include <string.h>

#define SHORT_LIST 16

struct host_entry {
    const char *name;
    const struct hostlist *list;
    size_t id;
};

void host_index_add(struct arena *arena, struct host_index *index, const struct hostlist *list,
                    size_t id)
{
    if (hostlist_count(list) > SHORT_LIST) {
        ARENA_APPEND(arena, index->lists, index->n_lists,
                     (struct host_entry){.list = list, .id = id});
        return;
    }
    struct strings names = hostlist_expand(arena, list);
    for (size_t i = 0; i < names.count; i++)
        ARENA_APPEND(arena, index->names, index->n_names,
                     (struct host_entry){.name = names.items[i], .id = id});
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct host_entry *)a)->name, ((const struct host_entry *)b)->name);
}

void host_index_finish(struct host_index *index)
{
    sort(index->names, index->n_names, sizeof(*index->names), compare_entries);
}

static int compare_ids(const void *a, const void *b)
{
    return COMPARE(*(const size_t *)a, *(const size_t *)b);
}

struct host_ids host_index_find(struct arena *arena, const struct host_index *index,
                                const char *name)
{
    size_t low = 0, high = index->n_names;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(index->names[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }

    struct host_ids ids = {0};
    for (; low < index->n_names && strcmp(index->names[low].name, name) == 0; low++)
        ARENA_APPEND(arena, ids.items, ids.count, index->names[low].id);
    for (size_t i = 0; i < index->n_lists; i++)
        if (hostlist_contains(index->lists[i].list, name))
            ARENA_APPEND(arena, ids.items, ids.count, index->lists[i].id);
    sort(ids.items, ids.count, sizeof(*ids.items), compare_ids);

    size_t kept = 0;
    for (size_t i = 0; i < ids.count; i++)
        if (!kept || ids.items[i] != ids.items[kept - 1])
            ids.items[kept++] = ids.items[i];
    ids.count = kept;
    return ids;
}
