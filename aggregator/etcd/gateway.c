#include "etcd/gateway.h"

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <resolv.h>
#include <stdio.h>

#define MAX_ANSWER_BYTES (256 * MIB)
#define MAX_PASSWORD_BYTES 4096
#define LOGIN_TIMEOUT (5 * SECOND) /* Checking a password is slow by design. */

enum grpc_code {
    GRPC_INVALID_ARGUMENT = 3,
    GRPC_NOT_FOUND = 5,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_OUT_OF_RANGE = 11,
    GRPC_UNAUTHENTICATED = 16,
};

void gateway_init(struct gateway *gateway, const struct etcd_options *options, int stop_fd)
{
    *gateway = (struct gateway){options, .remote = remote_new(options->tls, stop_fd)};
}

void gateway_clear(struct gateway *gateway)
{
    remote_free(gateway->remote);
    free(gateway->token);
    json_decref(gateway->answer);
}

bool gateway_fail(struct gateway *gateway, enum store_trouble trouble, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    gateway->fault.trouble = trouble;
    vsnprintf(gateway->fault.cause, sizeof(gateway->fault.cause), format, args);
    va_end(args);
    text_clean(gateway->fault.cause);
    return false;
}

static enum store_trouble classify(struct remote_reply reply, json_int_t code, const char *message)
{
    if (reply.outcome == REMOTE_CERTIFICATE || strstr(message, "CommonName"))
        return STORE_CERTIFICATE;
    if (strstr(message, "space exceeded"))
        return STORE_FULL;
    if (code == GRPC_PERMISSION_DENIED || code == GRPC_UNAUTHENTICATED || strstr(message, "auth") ||
        strstr(message, "user name"))
        return STORE_DENIED;
    return code == GRPC_INVALID_ARGUMENT || code == GRPC_NOT_FOUND || code == GRPC_OUT_OF_RANGE ||
                   code == GRPC_RESOURCE_EXHAUSTED
               ? STORE_REFUSES
               : STORE_UNREACHABLE;
}

static const json_t *take_reply(struct gateway *gateway, struct remote_reply reply)
{
    json_decref(gateway->answer);
    gateway->answer = reply.outcome ? NULL : json_loadb(reply.body, reply.size, 0, NULL);
    /* A call that can stream wraps its answer, and its error, which may then have status 200. */
    const json_t *wrapped = json_object_get(gateway->answer, "error"),
                 *error = json_is_object(wrapped) ? wrapped : gateway->answer;
    if (reply.status == 200 && json_is_object(gateway->answer) && !wrapped)
        return gateway->answer;

    const char *message = text_or(json_string_value(json_object_get(error, "message")),
                                  text_or(reply.failure, reply.body));
    const struct strings members = gateway->options->members;
    enum store_trouble trouble =
        classify(reply, json_integer_value(json_object_get(error, "code")), message);
    gateway_fail(gateway, trouble, "%s: %.*s", members.items[gateway->member],
                 (int)strcspn(message, "\r\n"), *message ? message : "it does not answer as etcd");
    if (trouble == STORE_UNREACHABLE || trouble == STORE_CERTIFICATE)
        gateway->member = (gateway->member + 1) % members.count;
    return NULL;
}

static struct remote_request request_for(const struct gateway *gateway, struct arena *arena,
                                         const char *path, const json_t *body)
{
    return (struct remote_request){
        body ? "POST" : "GET",
        arena_concat(arena, gateway->options->members.items[gateway->member], path, ""),
        gateway->token,
        "application/json",
        body ? remote_json_text(arena, body) : NULL,
        .max_bytes = MAX_ANSWER_BYTES,
        .is_wanted = gateway->is_wanted,
        .context = gateway->context};
}

static const json_t *send_once(struct gateway *gateway, const char *path, const json_t *body,
                               mono_ns timeout)
{
    AUTO(arena) arena = arena_new();
    struct remote_request request = request_for(gateway, arena, path, body);
    request.timeout = timeout;
    return take_reply(gateway, remote_call(gateway->remote, &request));
}

static bool log_in(struct gateway *gateway)
{
    AUTO(arena) arena = arena_new();
    const struct etcd_options *options = gateway->options;
    struct error err;
    char *password = file_read_text(arena, options->password_file, MAX_PASSWORD_BYTES, &err);
    if (!password)
        return gateway_fail(gateway, STORE_DENIED, "%s", err.message);
    free(TAKE(gateway->token));
    json_t *request = json_pack("{ss ss#}", "name", options->user, "password", password,
                                (int)strcspn(password, "\n"));
    if (!request)
        return gateway_fail(gateway, STORE_DENIED, "%s: it is not UTF-8", options->password_file);
    const char *token = json_string_value(json_object_get(
        send_once(gateway, "/v3/auth/authenticate", request, LOGIN_TIMEOUT), "token"));
    json_decref(request);
    gateway->token = token ? text_clean(xstrdup(token)) : NULL;
    return token != NULL;
}

const json_t *gateway_call(struct gateway *gateway, const char *method, json_t *request,
                           mono_ns timeout)
{
    AUTO(arena) arena = arena_new();
    const char *path = arena_concat(arena, "/v3/", method, "");
    const json_t *answer = send_once(gateway, path, request, timeout);
    /* That is also how a token's end shows. */
    if (!answer && gateway->fault.trouble == STORE_DENIED && gateway->options->user &&
        log_in(gateway))
        answer = send_once(gateway, path, request, timeout);
    json_decref(request);
    return answer;
}

const json_t *gateway_get(struct gateway *gateway, const char *path, mono_ns timeout)
{
    return send_once(gateway, path, NULL, timeout);
}

struct watch {
    const struct gateway *gateway;
    bool (*take)(void *context, const json_t *result);
};

static bool take_watch_line(void *context, const char *line, size_t length)
{
    const struct watch *watch = context;
    json_t *message = json_loadb(line, length, 0, NULL);
    const json_t *result = json_object_get(message, "result");
    bool goes_on = result && !json_is_true(json_object_get(result, "canceled")) &&
                   watch->take(watch->gateway->context, result);
    json_decref(message);
    return goes_on;
}

static bool watch_is_wanted(void *context)
{
    const struct gateway *gateway = ((const struct watch *)context)->gateway;
    return gateway->is_wanted(gateway->context);
}

void gateway_watch(struct gateway *gateway, json_t *request,
                   bool (*take)(void *context, const json_t *result))
{
    AUTO(arena) arena = arena_new();
    struct remote_request call = request_for(gateway, arena, "/v3/watch", request);
    json_decref(request);
    call.take_line = take_watch_line;
    call.is_wanted = watch_is_wanted;
    call.context = &(struct watch){gateway, take};
    remote_call(gateway->remote, &call);
}

json_t *gateway_encode_bytes(struct bytes bytes)
{
    AUTO(arena) arena = arena_new();
    size_t size = (bytes.size + 2) / 3 * 4 + 1;
    char *text = arena_alloc_raw(arena, size);
    b64_ntop(bytes.data, bytes.size, text, size);
    return json_string_nocheck(text);
}

json_t *gateway_encode_number(uint64_t number)
{
    char text[24];
    snprintf(text, sizeof(text), "%" PRIu64, number);
    return json_string_nocheck(text);
}

struct bytes gateway_bytes(struct arena *arena, const json_t *object, const char *name)
{
    const char *text = text_or(json_string_value(json_object_get(object, name)), "");
    size_t room = strlen(text) / 4 * 3 + 1;
    uint8_t *data = arena_alloc(arena, room + 1);
    int size = b64_pton(text, data, room);
    return (struct bytes){data, size > 0 ? (size_t)size : 0};
}

uint64_t gateway_number(const json_t *object, const char *name)
{
    uint64_t number;
    return text_to_u64(json_string_value(json_object_get(object, name)), 10, &number) ? number : 0;
}
