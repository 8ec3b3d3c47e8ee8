#include "http/options.h"

#include "base/text.h"
#include "wire/address.h"

#include <arpa/inet.h>
#include <string.h>

#define SCHEME "tcp://"
#define PORT_OFFSET 3
#define EXPECTED "expected \"off\" or HOST:PORT, such as \"0.0.0.0:7613\""

bool http_options_host_is_numeric(struct arena *arena, const char *host)
{
    struct in6_addr parsed;
    size_t length = strlen(host);
    if (host[0] == '[' && host[length - 1] == ']')
        return inet_pton(AF_INET6, arena_strndup(arena, host + 1, length - 2), &parsed) == 1;
    return inet_pton(AF_INET, host, &parsed) == 1;
}

/* NULL if `listen` is bad, which is reported where the other services read it. */
static const char *default_address(struct arena *arena, const char *listen)
{
    struct error err;
    const char *address = text_after(address_endpoint(arena, listen, PORT_OFFSET, &err), SCHEME);
    if (!address)
        return NULL;
    const char *port = strrchr(address, ':');
    const char *host = arena_strndup(arena, address, (size_t)(port - address));
    return text_after(host, "127.") && http_options_host_is_numeric(arena, host)
               ? address
               : arena_printf(arena, "127.0.0.1%s", port);
}

static bool parse(struct arena *arena, const char *given, struct http_options *out)
{
    *out = (struct http_options){0};
    if (text_equal(given, "off"))
        return true;
    struct error err;
    const char *endpoint =
        address_endpoint(arena, arena_printf(arena, SCHEME "%s", given), PORT_OFFSET, &err);
    *out = (struct http_options){text_after(endpoint, SCHEME), .configured = true};
    return endpoint != NULL;
}

struct http_options http_options_read(struct arena *arena, struct config_group *root,
                                      const char *listen)
{
    const char *given;
    if (!config_string(root, "http", &given)) {
        if (!listen)
            config_string(root, "listen", &listen);
        return (struct http_options){default_address(arena, text_or(listen, DEFAULT_ADDRESS)),
                                     .configured = false};
    }
    struct http_options options;
    if (!parse(arena, given, &options))
        config_reject(root, "http", EXPECTED);
    return options;
}

bool http_options_override(struct arena *arena, const char *flag, struct http_options *options,
                           struct error *err)
{
    if (flag && !parse(arena, flag, options))
        return FAIL(err, ERR_INVALID, "--http: " EXPECTED);
    options->from_flag = flag != NULL;
    return true;
}
