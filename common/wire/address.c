#include "wire/address.h"

#include "base/text.h"
#include "base/units.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>
#include <sys/un.h>

enum {
    DEFAULT_PORT = 7610,
    PORTS_PER_ADDRESS = 4, /* Reports, queries, the stream, and one kept free for HTTP. */
};

static bool is_host(struct arena *arena, const char *host)
{
    size_t length = strlen(host);
    struct in6_addr parsed;
    if (host[0] == '[')
        return host[length - 1] == ']' &&
               inet_pton(AF_INET6, arena_strndup(arena, host + 1, length - 2), &parsed) == 1;
    if (strspn(host, "0123456789.") == length)
        return inet_pton(AF_INET, host, &parsed) == 1;

    for (const char *at = host; *at; at++)
        if (!isalnum((unsigned char)*at) && (at == host || !strchr("._-", *at)))
            return strcmp(host, "*") == 0;
    return true;
}

/* Splits HOST[:PORT]. `*port` is NULL if there is none. */
static char *split_address(struct arena *arena, const char *address, const char **port)
{
    const char *colon = strrchr(address, ':');
    if (colon && strchr(colon, ']'))
        colon = NULL;
    *port = colon ? colon + 1 : NULL;
    return arena_strndup(arena, address, colon ? (size_t)(colon - address) : SIZE_MAX);
}

static char *make_endpoint(struct arena *arena, const char *address, enum service service,
                           struct error *err)
{
    const char *path = text_after(address, "ipc://");
    if (path && *path && strlen(path) < sizeof(((struct sockaddr_un *)NULL)->sun_path))
        return arena_strdup(arena, address);
    if (path) {
        error_set(err, ERR_INVALID, "the socket's path is empty or too long");
        return NULL;
    }

    const char *exact = text_after(address, "tcp://"), *port_text;
    const char *host = split_address(arena, exact ? exact : address, &port_text);
    if (!is_host(arena, host) || (exact && !port_text)) {
        error_set(err, ERR_INVALID, "write HOST or HOST:PORT, with an IPv6 address in brackets");
        return NULL;
    }
    uint64_t port = DEFAULT_PORT, last = exact ? 65535 : 65536 - PORTS_PER_ADDRESS;
    if (port_text && !parse_count(port_text, 1, last, &port, err))
        return NULL;
    /* libzmq resolves no names when it binds, and "localhost" must not depend on DNS. */
    return arena_printf(arena, "tcp://%s:%u", strcasecmp(host, "localhost") ? host : "127.0.0.1",
                        (unsigned)port + (exact ? 0 : service));
}

char *address_endpoint(struct arena *arena, const char *address, enum service service,
                       struct error *err)
{
    char *endpoint = make_endpoint(arena, address, service, err);
    if (!endpoint)
        error_prefix(err, "bad address '%s'", address);
    return endpoint;
}

bool endpoint_has_name(const char *endpoint)
{
    const char *host = text_after(endpoint, "tcp://");
    return host && *host != '[' && host[strspn(host, "0123456789.")] != ':';
}

static bool is_loopback(const char *endpoint)
{
    const char *host = text_after(endpoint, "tcp://");
    if (!host)
        return true;
    return text_after(host, "[::1]:") || (text_after(host, "127.") && !endpoint_has_name(endpoint));
}

bool endpoint_check_reach(const char *endpoint, bool allowed, struct error *err)
{
    return allowed || is_loopback(endpoint) ||
           FAIL(
               err, ERR_INVALID,
               "%s is not a loopback address, and there are no keys; make them with `gpuroll keygen` and pass --keys, or on a network that you trust pass --insecure",
               endpoint);
}

bool endpoint_is_ipv6(const char *endpoint)
{
    return text_after(endpoint, "tcp://[");
}

bool address_endpoints(struct arena *arena, struct strings addresses, enum service service,
                       bool allowed, struct strings *out, struct error *err)
{
    *out = (struct strings){0};
    for (size_t i = 0; i < addresses.count; i++) {
        const char *endpoint = address_endpoint(arena, addresses.items[i], service, err);
        if (endpoint && strstr(endpoint, "://*:"))
            return FAIL(err, ERR_INVALID, "bad address '%s': '*' is only for listening",
                        addresses.items[i]);
        if (!endpoint || !endpoint_check_reach(endpoint, allowed, err))
            return false;
        if (!strings_contain(*out, endpoint))
            strings_add(arena, out, endpoint);
    }
    return out->count || FAIL(err, ERR_INVALID, "no aggregator address is given");
}
