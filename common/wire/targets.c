#include "wire/targets.h"

#include "base/user.h"

#include <unistd.h>

#define SYSTEM_CLIENT_FILE "/etc/gpuroll/client.conf"

static void read_file(struct arena *arena, struct config_group *root, struct targets *targets)
{
    config_bool(root, "insecure", &targets->insecure);
    config_string(root, "keys", &targets->keys);
    config_string(root, "identity", &targets->identity);
    if (!config_strings(root, "aggregators", &targets->addresses))
        return;
    targets->origin = config_place(root, "aggregators");

    /* The file must be well formed even if a flag overrides it. */
    struct targets anywhere = {targets->addresses, .insecure = true};
    struct strings endpoints;
    struct error err;
    if (!targets_endpoints(arena, &anywhere, SERVICE_REPORTS, &endpoints, &err))
        config_reject(root, "aggregators", "%s", err.message);
}

struct targets targets_choose(struct arena *arena, struct given_targets given,
                              struct config_group *root, bool for_person)
{
    struct targets targets = {.addresses = strings_split(arena, DEFAULT_ADDRESS, ",")};
    if (root)
        read_file(arena, root, &targets);
    targets.insecure = targets.insecure || given.insecure;
    targets.keys = keys_find_folder(arena, given.keys, targets.keys, for_person);
    targets.identity = text_or(given.identity, targets.identity);

    bool named = given.addresses && *given.addresses;
    const char *text = named ? given.addresses : getenv(ADDRESS_VARIABLE);
    if (text && *text) {
        targets.addresses = strings_split(arena, text, ",");
        targets.overridden = true;
        targets.origin = named ? "--aggregator" : ADDRESS_VARIABLE;
    }
    return targets;
}

static const char *default_client_file(struct arena *arena)
{
    const char *folder = user_config_dir(arena);
    const char *own = folder ? arena_printf(arena, "%s/client.conf", folder) : NULL;
    return own && access(own, F_OK) == 0 ? own : SYSTEM_CLIENT_FILE;
}

bool client_settings_read(struct arena *arena, const char *path, struct given_targets given,
                          struct client_settings *out, struct error *err)
{
    AUTO(config) config = config_load(arena, path && *path ? path : NULL,
                                      path ? NULL : default_client_file(arena), err);
    if (!config)
        return false;
    struct config_group *root = config_root(config);
    *out =
        (struct client_settings){targets_choose(arena, given, root, true), .timeout = 2 * SECOND};
    config_strings(root, "streams", &out->streams);
    if (out->targets.overridden)
        out->streams.count = 0;
    config_bool(root, "cuda_ordinals", &out->cuda_ordinals);
    config_duration(root, "timeout", CLIENT_MIN_TIMEOUT, CLIENT_MAX_TIMEOUT, &out->timeout);
    return config_finish(config, err);
}

bool targets_endpoints(struct arena *arena, const struct targets *targets, enum service service,
                       struct strings *out, struct error *err)
{
    bool good = address_endpoints(arena, targets->addresses, service,
                                  targets->insecure || targets->keys, out, err);
    if (!good && targets->origin)
        error_prefix(err, "%s", targets->origin);
    return good;
}
