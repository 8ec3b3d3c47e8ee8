/* Where HTTP is served, and to whom it shows names. It has no encryption, so only the `http`
 * setting or flag takes it beyond loopback. */
#pragma once
#include "base/config.h"

struct http_options {
    const char *address; /* HOST:PORT, or NULL for no HTTP. */
    bool configured;     /* False for the default address, whose failure is not fatal. */
    bool from_flag;
};

struct http_access {
    const char *keys;  /* The folder that has the token, or NULL without keys. */
    bool public_names; /* Names are shown without the token. */
    bool hide_names;   /* Names are shown to nobody. */
};

/* `listen` is the value of --listen, or NULL. A mistake is left for config_finish to report. */
struct http_options http_options_read(struct arena *arena, struct config_group *root,
                                      const char *listen);

/* `flag` is the value of --http, or NULL. */
MUST_USE bool http_options_override(struct arena *arena, const char *flag,
                                    struct http_options *options, struct error *err);

/* Whether a host is an IPv4 address, or an IPv6 one in brackets, and not a name. */
bool http_options_host_is_numeric(struct arena *arena, const char *host);
