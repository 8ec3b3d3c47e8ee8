#include "core/placement/named_gpus.h"

#include "base/text.h"
#include "wire/device.h"

struct named_gpu {
    const char *node;          /* NULL for any. */
    const char *device, *uuid; /* With neither, it is named by its index. */
    uint64_t index;
};

static bool parse_name(struct arena *arena, const char *name, struct named_gpu *out)
{
    size_t length = strcspn(name, ":/");
    if (!name[length]) {
        out->uuid = text_to_u64(name, 10, &out->index) ? NULL : name;
        return length > 0;
    }
    out->node = arena_strndup(arena, name, length);
    out->device = name[length] == '/' ? name + length + 1 : NULL;
    return length && (out->device || text_to_u64(name + length + 1, 10, &out->index));
}

bool named_gpus_parse(struct arena *arena, struct strings names, struct named_gpus *out,
                      struct error *err)
{
    if (names.count > MAX_NAMED_GPUS)
        return FAIL(err, ERR_INVALID, "name at most %d GPUs", MAX_NAMED_GPUS);
    *out = (struct named_gpus){arena_alloc(arena, names.count * sizeof(*out->items)), names.count};
    for (size_t i = 0; i < names.count; i++) {
        if (!parse_name(arena, names.items[i], &out->items[i]))
            return FAIL(err, ERR_INVALID,
                        "the GPU '%.100s' is not an index, NODE:INDEX, id or UUID", names.items[i]);
        if (strings_contain((struct strings){names.items, i}, names.items[i]))
            return FAIL(err, ERR_INVALID, "the GPU '%.100s' is named twice", names.items[i]);
    }
    return true;
}

bool named_gpus_span_nodes(const struct named_gpus *named)
{
    const char *node = NULL;
    for (size_t i = 0; i < named->count; i++) {
        if (node && named->items[i].node && !text_equal(node, named->items[i].node))
            return true;
        node = text_or(node, named->items[i].node);
    }
    return false;
}

static bool is_named(const struct named_gpu *name, const struct node *node, const struct gpu *gpu)
{
    if (name->uuid)
        return text_equal(name->uuid, gpu->device->uuid);
    if (!name->device && name->index != gpu->index)
        return false;
    if (name->node && !text_equal(name->node, node->name) &&
        !(node->aliased && text_equal(name->node, node->inventory->node)))
        return false;
    return !name->device || device_is_named(gpu->device, name->device);
}

bool named_gpus_include(const struct named_gpus *named, const struct node *node,
                        const struct gpu *gpu)
{
    for (size_t i = 0; i < named->count; i++)
        if (is_named(&named->items[i], node, gpu))
            return true;
    return false;
}
