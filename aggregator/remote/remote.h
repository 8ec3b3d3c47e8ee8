/* HTTP and HTTPS requests to another service, through libcurl. Calls block, so they belong on a
 * thread of their own. The server is always verified, and no proxy or redirect is followed. */
#pragma once
#include "base/config.h"

#include <jansson.h>

/* Files in PEM form, read anew for each connection. Any may be NULL. */
struct remote_tls {
    const char *ca_file; /* By default, the system's authorities. */
    const char *certificate_file, *key_file;
};

/* Reads the settings of those names. */
struct remote_tls remote_tls_read(struct config_group *group);
struct remote_tls remote_tls_copy(struct arena *arena, struct remote_tls tls);
bool remote_tls_equal(struct remote_tls a, struct remote_tls b);

/* Rejects `key` unless `url` is https://HOST[:PORT][/PATH], or the same with http://. Returns it
 * without a final slash. */
const char *remote_url_read(struct arena *arena, struct config_group *group, const char *key,
                            const char *url);

/* Whether nobody on the network can read or alter what goes to that URL. */
bool remote_url_is_private(const char *url);

char *remote_escape(struct arena *arena, const char *text);      /* For a part of a URL. */
char *remote_json_text(struct arena *arena, const json_t *json); /* For a body. */

struct remote_request {
    const char *method, *url;
    const char *authorization;       /* The header's value, or NULL. */
    const char *content_type, *body; /* Both or neither. */
    mono_ns timeout;                 /* For all of it, or 0. */
    mono_ns silence;                 /* The longest wait for the next byte, or 0. */
    size_t max_bytes;                /* Of the body, or of one line of it. */

    /* With this, a body of status 200 is handed over line by line. False ends the request. */
    bool (*take_line)(void *context, const char *line, size_t length);
    /* With this, the request is given up once it returns false. It is asked ten times a second. */
    bool (*is_wanted)(void *context);
    void *context;
};

struct remote_reply {
    enum remote_outcome {
        REMOTE_ANSWERED,
        REMOTE_GIVEN_UP, /* By the caller. */
        REMOTE_UNREACHABLE,
        REMOTE_CERTIFICATE, /* TLS has failed, for a reason that waiting will not cure. */
        REMOTE_TOO_LARGE,
    } outcome;
    const char *failure; /* Says why it was not answered. */
    long status;
    const char *body; /* It ends in a NUL. */
    size_t size;
    mono_ns retry_after; /* 0 without that header. */
};

/* Keeps its connections open between requests. Only one thread may use it at a time. */
struct remote;

/* The texts in `tls` are copied. A request is given up at once when
 * `stop_fd` is readable. */
struct remote *remote_new(struct remote_tls tls, int stop_fd);
void remote_free(struct remote *remote); /* Accepts NULL. */

/* The reply's texts are valid until the next call. */
struct remote_reply remote_call(struct remote *remote, const struct remote_request *request);
