#include "kubernetes/api.h"

#include "base/file.h"
#include "base/text.h"

#include <string.h>
#include <time.h>

#define MAX_TOKEN_BYTES (64 * KIB)

static const char *read_authorization(struct arena *arena, const char *path, struct error *err)
{
    char *token = file_read_text(arena, path, MAX_TOKEN_BYTES, err);
    if (!token)
        return NULL;
    token = text_trim(token);
    if (*token && text_is_clean(token, strlen(token)))
        return arena_concat(arena, "Bearer ", token, "");
    error_set(err, ERR_INVALID, "%s must hold one token", path);
    return NULL;
}

bool kube_api_call(const struct kube_api *api, struct remote_request request,
                   struct remote_reply *reply, struct error *err)
{
    AUTO(arena) arena = arena_new();
    const char *token_file = api->options->token_file;
    *reply = (struct remote_reply){.outcome = REMOTE_UNREACHABLE};
    if (token_file && !(request.authorization = read_authorization(arena, token_file, err)))
        return false;
    request.url = arena_concat(arena, api->options->server, request.url, "");
    *reply = remote_call(api->remote, &request);
    if (reply->outcome != REMOTE_ANSWERED)
        return FAIL(err, ERR_REFUSED, "%s", reply->failure);
    if (reply->status == 200)
        return true;
    json_t *status = kube_parse_json(arena, reply->body, reply->size, err);
    const char *message = TEXT_AT(status, "message");
    return FAIL(err, ERR_REFUSED, "HTTP %ld%s%.250s", reply->status, message ? ": " : "",
                text_or(message, ""));
}

struct kube_moment kube_api_moment(void)
{
    return (struct kube_moment){clock_now(), time(NULL)};
}
