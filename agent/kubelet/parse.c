#include "kubelet/parse.h"

#include "base/text.h"
#include "wire/checkpoint.h"

#include <fnmatch.h>
#include <jansson.h>

static bool matches_any(const char *text, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, text, 0) != 0)
        patterns++;
    return *patterns != NULL;
}

/* A vendor's name is not enough, since NVIDIA and AMD also offer network adapters under theirs. A
 * site can give GPUs any other name, so those are known by their ids. */
static bool is_gpu_resource(const char *name, struct strings ids)
{
    static const char *const names[] = {
        "nvidia.com/gpu",   "nvidia.com/gpu.shared", "nvidia.com/mig-*", "amd.com/gpu",
        "amd.com/?px_nps*", "gpu.intel.com/i915",    "gpu.intel.com/xe", NULL};
    static const char *const id_patterns[] = {
        "GPU-*", "MIG-*", "nvidia[0-9]*", "amdgpu_xcp*", "card[0-9]*-[0-9]*", NULL};
    bool found = matches_any(name, names);
    for (size_t i = 0; i < ids.count && !found; i++)
        found = matches_any(ids.items[i], id_patterns);
    return found;
}

/* Go writes an empty list or map as null. */
static bool add_ids(struct arena *arena, const json_t *list, struct strings *ids)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *id = json_string_value(json_array_get(list, i));
        if (!id)
            return false;
        strings_add(arena, ids, id);
    }
    return json_is_array(list) || json_is_null(list);
}

/* Until Kubernetes 1.19 they were one list. Now each NUMA node has a list, and a device can be in
 * several. */
static bool read_ids(struct arena *arena, json_t *value, struct strings *ids)
{
    *ids = (struct strings){0};
    if (!json_is_object(value))
        return add_ids(arena, value, ids);
    const char *numa_node;
    json_t *list;
    json_object_foreach (value, numa_node, list)
        if (!add_ids(arena, list, ids))
            return false;
    return true;
}

static void copy_distinct(struct arena *arena, struct strings ids, char ***items, size_t *count)
{
    sort(ids.items, ids.count, sizeof(*ids.items), text_compare_items);
    for (size_t i = 0; i < ids.count; i++)
        if (!i || !text_equal(ids.items[i - 1], ids.items[i]))
            ARENA_APPEND(arena, *items, *count, arena_strdup(arena, ids.items[i]));
}

static char *copy_member(struct arena *arena, const json_t *object, const char *key)
{
    return arena_strdup(arena, json_string_value(json_object_get(object, key)));
}

static int compare_entries(const void *a, const void *b)
{
    const Pb__CheckpointEntry *first = *(Pb__CheckpointEntry *const *)a,
                              *second = *(Pb__CheckpointEntry *const *)b;
    int order = text_compare(first->pod_uid, second->pod_uid);
    order = order ? order : text_compare(first->container, second->container);
    return order ? order : text_compare(first->resource, second->resource);
}

static int compare_resources(const void *a, const void *b)
{
    return text_compare((*(Pb__CheckpointResource *const *)a)->name,
                        (*(Pb__CheckpointResource *const *)b)->name);
}

static bool read_resources(struct arena *arena, json_t *registered, Pb__KubeletCheckpoint *out,
                           struct error *err)
{
    if (!json_is_object(registered) && !json_is_null(registered))
        return FAIL(err, ERR_INVALID, "Data has no object RegisteredDevices");
    const char *name;
    json_t *list;
    json_object_foreach (registered, name, list) {
        struct strings ids = {0};
        if (!add_ids(arena, list, &ids))
            return FAIL(err, ERR_INVALID, "RegisteredDevices: '%.100s' is no list of strings",
                        name);
        if (!is_gpu_resource(name, ids))
            continue;
        Pb__CheckpointResource *resource = PB_NEW(arena, checkpoint_resource);
        resource->name = arena_strdup(arena, name);
        copy_distinct(arena, ids, &resource->device_ids, &resource->n_device_ids);
        PB_ADD(arena, out, resources, resource);
    }
    sort(out->resources, out->n_resources, sizeof(*out->resources), compare_resources);
    return true;
}

static bool is_listed(const Pb__KubeletCheckpoint *checkpoint, const char *name)
{
    const Pb__CheckpointResource sought = {.name = (char *)name}, *key = &sought;
    return checkpoint->n_resources && bsearch(&key, checkpoint->resources, checkpoint->n_resources,
                                              sizeof(key), compare_resources);
}

static bool read_entry(struct arena *arena, const json_t *item, Pb__KubeletCheckpoint *out,
                       struct error *err)
{
    struct strings ids;
    char *resource = copy_member(arena, item, "ResourceName");
    if (!resource)
        return FAIL(err, ERR_INVALID, "it has no string ResourceName");
    if (!read_ids(arena, json_object_get(item, "DeviceIDs"), &ids))
        return FAIL(err, ERR_INVALID, "its DeviceIDs are no lists of strings");
    if (!is_listed(out, resource) && !is_gpu_resource(resource, ids))
        return true;
    Pb__CheckpointEntry *entry = PB_NEW(arena, checkpoint_entry);
    entry->pod_uid = copy_member(arena, item, "PodUID");
    entry->container = copy_member(arena, item, "ContainerName");
    entry->resource = resource;
    copy_distinct(arena, ids, &entry->device_ids, &entry->n_device_ids);
    PB_ADD(arena, out, entries, entry);
    return (entry->pod_uid && entry->container) ||
           FAIL(err, ERR_INVALID, "it has no string %s",
                entry->pod_uid ? "ContainerName" : "PodUID");
}

static bool read_entries(struct arena *arena, const json_t *entries, Pb__KubeletCheckpoint *out,
                         struct error *err)
{
    if (!json_is_array(entries) && !json_is_null(entries))
        return FAIL(err, ERR_INVALID, "Data has no list PodDeviceEntries");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *item = json_array_get(entries, i);
        if (!json_is_null(item) && !read_entry(arena, item, out, err))
            return FAIL_WITHIN(err, "entry %zu of PodDeviceEntries", i + 1);
    }
    sort(out->entries, out->n_entries, sizeof(*out->entries), compare_entries);
    return true;
}

Pb__KubeletCheckpoint *checkpoint_failed(struct arena *arena, const char *path, const char *cause)
{
    Pb__KubeletCheckpoint *checkpoint = PB_NEW(arena, kubelet_checkpoint);
    checkpoint->failure = text_clean(arena_printf(arena, "%.1000s: %s", path, cause));
    return checkpoint;
}

Pb__KubeletCheckpoint *checkpoint_parse(struct arena *arena, const char *path, struct bytes text)
{
    /* The checksum is unsigned, and need not fit Jansson's integers. */
    json_error_t syntax;
    json_t *root = json_loadb((const char *)text.data, text.size,
                              JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &syntax);
    if (!root)
        return checkpoint_failed(
            arena, arena_printf(arena, "%s:%d:%d", path, syntax.line, syntax.column), syntax.text);

    struct error err;
    const json_t *data = json_object_get(root, "Data");
    Pb__KubeletCheckpoint *checkpoint = PB_NEW(arena, kubelet_checkpoint);
    bool usable =
        (json_is_object(data) || FAIL(&err, ERR_INVALID, "it has no object Data")) &&
        read_resources(arena, json_object_get(data, "RegisteredDevices"), checkpoint, &err) &&
        read_entries(arena, json_object_get(data, "PodDeviceEntries"), checkpoint, &err) &&
        checkpoint_check(checkpoint, &err);
    json_decref(root);
    return usable ? checkpoint : checkpoint_failed(arena, path, err.message);
}
