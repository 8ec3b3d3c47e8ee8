#include "wire/targets.h"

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

struct targets targets_read(struct arena *arena, const struct flags *flags,
                            struct config_group *root, bool for_person)
{
    struct targets targets = {.addresses = strings_split(arena, DEFAULT_ADDRESS, ",")};
    if (root)
        read_file(arena, root, &targets);
    targets.insecure = targets.insecure || flags_has(flags, "insecure");
    targets.keys = keys_find_folder(arena, flags_value(flags, "keys"), targets.keys, for_person);
    flags_string(flags, "identity", &targets.identity);

    const char *given = strings_join(arena, flags_values(flags, "aggregator"), ",");
    const char *text = *given ? given : getenv(ADDRESS_VARIABLE);
    if (text && *text) {
        targets.addresses = strings_split(arena, text, ",");
        targets.overridden = true;
        targets.origin = *given ? "--aggregator" : ADDRESS_VARIABLE;
    }
    return targets;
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
