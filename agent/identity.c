#include "identity.h"

#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "discovery.h"
#include "wire/decode.h"

#include <gpuroll_local.pb-c.h>
#include <inttypes.h>

#define FILE_NAME "identity"
#define FORMAT_VERSION 1

static const char *read_agent_id(struct arena *arena, const char *state_dir)
{
    struct error err;
    struct bytes bytes;
    const char *path = arena_printf(arena, "%s/" FILE_NAME, state_dir);
    bytes.data = (const uint8_t *)file_read(arena, path, KIB, &bytes.size, &err);
    const Pb__SavedIdentity *saved =
        bytes.data
            ? message_decode(arena, &pb__saved_identity__descriptor, bytes, &report_limits, &err)
            : NULL;
    if (saved && saved->agent_id)
        return saved->agent_id;
    if (access(path, F_OK) == 0)
        log_warning("%s is damaged, so it is made anew", path);
    return NULL;
}

static const char *make_agent_id(struct arena *arena, const struct state_location *place)
{
    Pb__SavedIdentity *saved = PB_NEW(arena, saved_identity);
    PB_SET(saved, version, FORMAT_VERSION);
    saved->agent_id = arena_printf(arena, "%" PRIx64, random_id());
    struct error err;
    if (state_file_write(place, FILE_NAME, &saved->base, &err))
        return saved->agent_id;
    log_warning("%s", err.message);
    return NULL;
}

struct identity identity_load(struct arena *arena, const struct state_location *place)
{
    const char *agent_id = read_agent_id(arena, place->state_dir);
    return (struct identity){agent_id ? agent_id : make_agent_id(arena, place),
                             *place->machine || !*place->boot_id ? NULL : place->boot_id};
}

void identity_describe(struct identity identity, struct sysroot *root, Pb__Inventory *inventory)
{
    AUTO(arena) arena = arena_new();
    struct dir bus = {.root = root, .arena = arena, .path = PCI_DEVICES};
    /* Only an address on this kernel's own bus means the same card to each of its agents. */
    bool on_bus = !inventory->n_devices;
    for (size_t i = 0; !on_bus && i < inventory->n_devices; i++)
        on_bus = dir_has(bus, inventory->devices[i]->pci);
    inventory->agent_id = (char *)identity.agent_id;
    inventory->boot_id = on_bus ? (char *)identity.boot_id : NULL;
}
