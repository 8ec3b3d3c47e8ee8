#include "etcd/options.h"

#include "base/text.h"
#include "core/core.h"
#include "wire/address.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#define MAX_PREFIX_BYTES 200

static void read_members(struct arena *arena, struct config_group *group, struct strings *members)
{
    config_strings(group, "endpoints", members);
    if (!members->count || members->count > MAX_ETCD_MEMBERS)
        config_reject(group, NULL, "list 1 to %d endpoints, as in endpoints = [\"https://a:2379\"]",
                      MAX_ETCD_MEMBERS);
    for (size_t i = 0; i < members->count; i++)
        members->items[i] = remote_url_read(arena, group, "endpoints", members->items[i]);
}

static const char *read_prefix(struct arena *arena, struct config_group *group)
{
    const char *prefix = "/gpuroll/default";
    config_string(group, "prefix", &prefix);
    size_t length = strlen(prefix);
    if (length > MAX_PREFIX_BYTES)
        config_reject(group, "prefix", "it has over %d bytes", MAX_PREFIX_BYTES);
    return prefix[length - 1] == '/' ? prefix : arena_concat(arena, prefix, "/", "");
}

/* The port of an endpoint that stands for all of a host's addresses, or NULL. */
static const char *port_if_wildcard(const char *endpoint)
{
    return text_or(text_after(endpoint, "tcp://*:"), text_or(text_after(endpoint, "tcp://0.0.0.0:"),
                                                             text_after(endpoint, "tcp://[::]:")));
}

static const char *read_advertise(struct arena *arena, struct config_group *group)
{
    const char *address;
    struct error err;
    if (!config_string(group, "advertise", &address))
        return NULL;
    const char *endpoint = address_endpoint(arena, address, SERVICE_QUERIES, &err);
    if (!endpoint)
        config_reject(group, "advertise", "%s", err.message);
    else if (port_if_wildcard(endpoint) || strlen(endpoint) >= MAX_ADVERTISED_BYTES)
        config_reject(group, "advertise", "no client could connect to that; name this host");
    return endpoint;
}

struct etcd_options etcd_options_read(struct arena *arena, struct config_group *root)
{
    struct etcd_options options = {.lease = 4 * SECOND};
    struct config_group *group = config_group(root, "etcd");
    if (!group)
        return options;
    read_members(arena, group, &options.members);
    options.prefix = read_prefix(arena, group);
    options.tls = remote_tls_read(group);
    if (config_string(group, "user", &options.user) !=
        config_string(group, "password_file", &options.password_file))
        config_reject(group, NULL, "user and password_file go together");
    if (config_duration(group, "lease", 2 * SECOND, MINUTE, &options.lease) &&
        options.lease % SECOND)
        config_reject(group, "lease", "etcd counts it in whole seconds");
    options.advertise = read_advertise(arena, group);
    return options;
}

static const char *default_advertise(struct arena *arena, const char *endpoint)
{
    const char *port = port_if_wildcard(endpoint);
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    return port ? arena_printf(arena, "tcp://%s:%s", host, port) : endpoint;
}

bool etcd_options_settle(struct arena *arena, struct etcd_options *options,
                         const char *queries_endpoint, bool insecure, struct error *err)
{
    options->advertise = text_or(options->advertise, default_advertise(arena, queries_endpoint));
    for (size_t i = 0; options->user && !insecure && i < options->members.count; i++)
        if (!remote_url_is_private(options->members.items[i]))
            return FAIL(err, ERR_INVALID,
                        "etcd: over %s, anyone on the network could read the password; "
                        "use https, or --insecure",
                        options->members.items[i]);
    return true;
}

struct etcd_options etcd_options_copy(struct arena *arena, const struct etcd_options *options)
{
    struct etcd_options copy = *options;
    copy.members = strings_copy(arena, options->members);
    copy.prefix = arena_strdup(arena, options->prefix);
    copy.tls = remote_tls_copy(arena, options->tls);
    copy.user = arena_strdup(arena, options->user);
    copy.password_file = arena_strdup(arena, options->password_file);
    copy.advertise = arena_strdup(arena, options->advertise);
    return copy;
}

bool etcd_options_equal(const struct etcd_options *a, const struct etcd_options *b)
{
    return strings_equal(a->members, b->members) && text_equal(a->prefix, b->prefix) &&
           remote_tls_equal(a->tls, b->tls) && text_equal(a->user, b->user) &&
           text_equal(a->password_file, b->password_file) && a->lease == b->lease &&
           text_equal(a->advertise, b->advertise);
}
