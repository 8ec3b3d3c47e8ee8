/* Recognises a card whatever its node is called, and wherever it is on the bus. */
#pragma once
#include "base/text.h"
#include "core/cluster/node.h"
#include "wire/device.h"

#include <stdio.h>

/* A GPU's UUID, or else its agent's id and its address. */
struct card_key {
    char text[256]; /* Empty if the card cannot be recognised. */
};

static inline struct card_key card_key_make(const char *uuid, const char *agent_id,
                                            const char *name, const char *instance)
{
    struct card_key key;
    key.text[0] = '\0';
    if (uuid)
        snprintf(key.text, sizeof(key.text), "%s", uuid);
    else if (agent_id)
        snprintf(key.text, sizeof(key.text), "%s/%s%s%s", agent_id, name, instance ? "/" : "",
                 text_or(instance, ""));
    return key;
}

static inline struct card_key card_key_of(const struct node *node, const struct gpu *gpu)
{
    const Pb__Device *device = gpu->device;
    return card_key_make(device->uuid, node->inventory->agent_id, device->pci, device->instance);
}

/* The key of the place's GPU at this position. `agent_id` may be NULL. */
static inline struct card_key card_key_in_place(const Pb__Placement *place, size_t position,
                                                const char *agent_id)
{
    return card_key_make(place_uuid(place, position), agent_id,
                         node_device_part(place->ids[position]), NULL);
}

/* `id` with another address. */
static inline char *card_id_at(struct arena *arena, const struct node *node, const char *id,
                               const char *address)
{
    return arena_printf(arena, "%s/%s%s", node->name, address,
                        text_or(strchr(node_device_part(id), '/'), ""));
}

/* The id that the GPU or card `id` has now, if its UUID is at another address. Otherwise, or if
 * `uuid` is NULL, it returns `id` itself. */
static inline const char *card_current_id(struct arena *arena, const struct node *node,
                                          const char *id, const char *uuid)
{
    const char *elsewhere = NULL;
    for (const struct gpu *gpu = node->gpus; uuid && gpu < node->gpus + node->n_gpus; gpu++) {
        if (!text_equal(gpu->device->uuid, uuid))
            continue;
        if (text_after(node_device_part(id), gpu->device->pci))
            return id;
        elsewhere = gpu->device->pci;
    }
    return elsewhere ? card_id_at(arena, node, id, elsewhere) : id;
}
