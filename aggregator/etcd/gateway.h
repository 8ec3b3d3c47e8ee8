/* Calls to etcd's JSON gateway. It takes keys and values in base64 and 64-bit numbers as strings,
 * and leaves out whatever is false, zero or empty. Calls block, and only one thread may make them.
 */
#pragma once
#include "core/core.h"
#include "etcd/options.h"

#include <jansson.h>

struct gateway {
    const struct etcd_options *options;
    size_t member; /* The one to ask. A call that does not reach it moves on to the next. */
    bool (*is_wanted)(void *context); /* As in struct remote_request. */
    void *context;
    struct store_fault fault; /* Why the last call failed. */

    struct remote *remote;
    char *token;
    json_t *answer;
};

/* `options` is borrowed. `stop_fd` is as for remote_new. */
void gateway_init(struct gateway *gateway, const struct etcd_options *options, int stop_fd);
void gateway_clear(struct gateway *gateway);

/* Posts `request`, which it takes over, to /v3/METHOD. The answer is valid until the next call. If
 * it is NULL, the request may still have taken effect, or may yet. */
const json_t *gateway_call(struct gateway *gateway, const char *method, json_t *request,
                           mono_ns timeout);

/* Gets a page that is no part of the gateway, such as /debug/vars. */
const json_t *gateway_get(struct gateway *gateway, const char *path, mono_ns timeout);

/* Hands each of the watch's results to `take`, with the gateway's `context`, until that returns
 * false or the watch ends. */
void gateway_watch(struct gateway *gateway, json_t *request,
                   bool (*take)(void *context, const json_t *result));

/* Sets the gateway's fault, and returns false. */
PRINTF_LIKE(3, 4)
bool gateway_fail(struct gateway *gateway, enum store_trouble trouble, const char *format, ...);

json_t *gateway_encode_bytes(struct bytes bytes);
json_t *gateway_encode_number(uint64_t number);

/* These read a member of `object`, which may be NULL. The bytes are followed by a NUL. */
struct bytes gateway_bytes(struct arena *arena, const json_t *object, const char *name);
uint64_t gateway_number(const json_t *object, const char *name);

static inline char *gateway_text(struct arena *arena, const json_t *object, const char *name)
{
    return (char *)gateway_bytes(arena, object, name).data;
}

static inline uint64_t gateway_revision(const json_t *answer)
{
    return gateway_number(json_object_get(answer, "header"), "revision");
}
