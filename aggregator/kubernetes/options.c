#include "kubernetes/options.h"

#include "base/text.h"
#include "drain_options.h"

#include <string.h>

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount/"

Pb__Label *kubernetes_label_choice(struct arena *arena, const char *item)
{
    const char *equals = strchr(item, '=');
    return equals
               ? label_new(arena, arena_strndup(arena, item, (size_t)(equals - item)), equals + 1)
               : label_new(arena, item, item);
}

static void read_labels(struct arena *arena, struct config_group *group, struct strings *items)
{
    struct labels names = {0};
    struct error err;
    config_strings(group, "labels", items);
    for (size_t i = 0; i < items->count; i++) {
        const Pb__Label *choice = kubernetes_label_choice(arena, items->items[i]);
        if (!*choice->value)
            config_reject(group, "labels", "expected a label's key, or NAME=KEY");
        ARENA_APPEND(arena, names.items, names.count, label_new(arena, choice->name, LABEL_TRUE));
    }
    if (!labels_check(names, &err))
        config_reject(group, "labels", "%s", err.message);
}

/* A taint as kubectl writes it, or a pattern, would never match. */
static void read_tolerations(struct config_group *group, struct strings *keys)
{
    config_strings(group, "tolerations", keys);
    for (size_t i = 0; i < keys->count; i++)
        if (strpbrk(keys->items[i], "=:*, "))
            config_reject(group, "tolerations",
                          "'%.100s' is not a taint's key; list each key with no value or effect",
                          keys->items[i]);
}

struct kubernetes_options kubernetes_options_read(struct arena *arena, struct config_group *root)
{
    struct kubernetes_options options = {.interval = 5 * SECOND, .timeout = 10 * SECOND};
    struct config_group *group = config_group(root, "kubernetes");
    if (!group)
        return options;
    options.enabled = config_string(group, "server", &options.server);
    config_bool(group, "enabled", &options.enabled);
    if (options.server)
        options.server = remote_url_read(arena, group, "server", options.server);
    if (options.server && !remote_url_is_private(options.server))
        config_reject(group, "server", "use https://, unless the server is on this machine");
    config_string(group, "token_file", &options.token_file);
    options.tls = remote_tls_read(group);
    config_duration(group, "interval", SECOND, 10 * MINUTE, &options.interval);
    config_duration(group, "timeout", 100 * MILLISECOND, HOUR, &options.timeout);
    read_labels(arena, group, &options.labels);
    read_tolerations(group, &options.tolerations);
    options.cordon = drain_options_read(arena, group, true, &options.cordon_rules);
    return options;
}

bool kubernetes_options_settle(struct arena *arena, struct kubernetes_options *options,
                               struct error *err)
{
    if (!options->enabled || options->server)
        return true;
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    if (!host || !*host)
        return FAIL(err, ERR_INVALID,
                    "kubernetes: outside a pod, name the API server, as in "
                    "kubernetes = { server = \"https://host:6443\"; token_file = \"...\"; };");
    bool ipv6 = strchr(host, ':') != NULL;
    options->server = arena_printf(arena, "https://%s%s%s:%s", ipv6 ? "[" : "", host,
                                   ipv6 ? "]" : "", text_or(port, "443"));
    options->tls.ca_file = text_or(options->tls.ca_file, SERVICE_ACCOUNT "ca.crt");
    if (!options->tls.certificate_file)
        options->token_file = text_or(options->token_file, SERVICE_ACCOUNT "token");
    return true;
}

struct kubernetes_options kubernetes_options_copy(struct arena *arena,
                                                  const struct kubernetes_options *options)
{
    return (struct kubernetes_options){
        .enabled = options->enabled,
        .server = arena_strdup(arena, options->server),
        .token_file = arena_strdup(arena, options->token_file),
        .tls = remote_tls_copy(arena, options->tls),
        .interval = options->interval,
        .timeout = options->timeout,
        .labels = strings_copy(arena, options->labels),
        .tolerations = strings_copy(arena, options->tolerations),
    };
}

bool kubernetes_options_equal(const struct kubernetes_options *a,
                              const struct kubernetes_options *b)
{
    return a->enabled == b->enabled && text_equal(a->server, b->server) &&
           text_equal(a->token_file, b->token_file) && remote_tls_equal(a->tls, b->tls) &&
           a->interval == b->interval && a->timeout == b->timeout &&
           strings_equal(a->labels, b->labels) && strings_equal(a->tolerations, b->tolerations);
}
