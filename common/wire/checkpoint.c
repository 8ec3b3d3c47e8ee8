#include "wire/checkpoint.h"

#include "base/text.h"

#include <string.h>

static bool check_name(const char *name, const char *what, struct error *err)
{
    size_t length = name ? strlen(name) : 0;
    if (!length)
        return FAIL(err, ERR_INVALID, "%s is missing", what);
    if (length > MAX_CHECKPOINT_NAME_BYTES)
        return FAIL(err, ERR_INVALID, "%s is longer than %d bytes", what,
                    MAX_CHECKPOINT_NAME_BYTES);
    return text_is_clean(name, length) ||
           FAIL(err, ERR_INVALID, "%s holds a control character", what);
}

static bool check_count(size_t count, const char *what, struct error *err)
{
    return count <= MAX_CHECKPOINT_ITEMS ||
           FAIL(err, ERR_INVALID, "more than %d %s", MAX_CHECKPOINT_ITEMS, what);
}

static bool check_devices(const char *resource, struct strings ids, struct error *err)
{
    if (!check_name(resource, "a resource's name", err) ||
        !check_count(ids.count, "device ids of one resource", err))
        return false;
    for (size_t i = 0; i < ids.count; i++) {
        if (!check_name(ids.items[i], "a device id", err))
            return false;
        if (i && text_compare(ids.items[i - 1], ids.items[i]) >= 0)
            return FAIL(err, ERR_INVALID, "a device id is repeated or out of order");
    }
    return true;
}

bool checkpoint_check(const Pb__KubeletCheckpoint *checkpoint, struct error *err)
{
    if (checkpoint->failure && (checkpoint->n_entries || checkpoint->n_resources))
        return FAIL(err, ERR_INVALID, "it has both a failure and devices");
    if (!check_count(checkpoint->n_entries, "entries", err) ||
        !check_count(checkpoint->n_resources, "resources", err))
        return false;
    if (protobuf_c_message_get_packed_size(&checkpoint->base) > MAX_CHECKPOINT_BYTES)
        return FAIL(err, ERR_INVALID, "what it says of GPUs takes more than %d KiB",
                    (int)(MAX_CHECKPOINT_BYTES / KIB));
    for (size_t i = 0; i < checkpoint->n_entries; i++) {
        const Pb__CheckpointEntry *entry = checkpoint->entries[i];
        if (!check_name(entry->pod_uid, "a pod's UID", err))
            return false;
        if (!check_name(entry->container, "a container's name", err) ||
            !check_devices(entry->resource, PB_STRINGS(entry, device_ids), err))
            return FAIL_WITHIN(err, "pod %.36s", entry->pod_uid);
    }
    for (size_t i = 0; i < checkpoint->n_resources; i++) {
        const Pb__CheckpointResource *resource = checkpoint->resources[i];
        if (!check_devices(resource->name, PB_STRINGS(resource, device_ids), err))
            return false;
    }
    return true;
}
