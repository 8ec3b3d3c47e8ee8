#include "kubernetes/cordon.h"

#include "base/text.h"
#include "kubernetes/api.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>

#define MAX_NODE_BYTES (16 * MIB)
#define MAX_ATTEMPTS 3
#define HTTP_CONFLICT 409

struct kube_cordoner {
    pthread_t thread;
    struct kube_api api;
    struct drain_queue *cordons;
    int stop_fd;
};

/* Gives the node's resourceVersion, if the action is still right. It is listed by name, so that no
 * right to `get` is needed. */
static const char *look_again(const struct kube_api *api, const struct drain_action *action,
                              struct arena *arena, struct error *err)
{
    struct remote_reply reply;
    struct remote_request request = {"GET",
                                     arena_printf(arena,
                                                  "/api/v1/nodes?fieldSelector=metadata.name%%3D%s",
                                                  remote_escape(arena, action->node)),
                                     .timeout = api->options->timeout, .max_bytes = MAX_NODE_BYTES};
    if (!kube_api_call(api, request, &reply, err))
        return NULL;
    json_t *list = kube_parse_json(arena, reply.body, reply.size, err);
    json_t *json = json_array_get(JSON_AT(list, "items"), 0);
    const char *version = TEXT_AT(json, "metadata", "resourceVersion");
    struct kube_object *object = NULL;
    if (!version)
        error_set(err, ERR_REFUSED, "the API server does not list it");
    if (!version ||
        !kube_parse_object(KUBE_NODE, json, api->options, kube_api_moment(), &object, err))
        return NULL;
    bool due = action->drain ? !object->node.cordoned : object->node.our_cordon != NULL;
    kube_object_free(object);
    if (!due)
        error_set(err, ERR_REFUSED, "its state has just been changed by someone else");
    return due ? version : NULL;
}

/* With the version in it, the server refuses the patch if the node has changed since. */
static const char *make_patch(struct arena *arena, const struct drain_action *action,
                              const char *version)
{
    json_auto_t *patch = json_pack(
        "{s:{s:s,s:{s:s?}},s:{s:o}}", "metadata", "resourceVersion", version, "annotations",
        CORDON_ANNOTATION, action->drain ? text_clean(arena_strdup(arena, action->reason)) : NULL,
        "spec", "unschedulable", action->drain ? json_true() : json_null());
    return remote_json_text(arena, patch);
}

static bool carry_out(struct kube_cordoner *cordoner, const struct drain_action *action,
                      struct error *err)
{
    AUTO(arena) arena = arena_new();
    for (int attempt = 1;; attempt++) {
        const char *version = look_again(&cordoner->api, action, arena, err);
        if (!version)
            return false;
        struct remote_reply reply;
        struct remote_request request = {
            "PATCH",
            arena_printf(arena, "/api/v1/nodes/%s?fieldManager=" FIELD_MANAGER,
                         remote_escape(arena, action->node)),
            .content_type = "application/merge-patch+json",
            .body = make_patch(arena, action, version),
            .timeout = cordoner->api.options->timeout,
            .max_bytes = MAX_NODE_BYTES};
        if (!drain_queue_may_act(cordoner->cordons, err))
            return false;
        if (kube_api_call(&cordoner->api, request, &reply, err))
            return true;
        if (reply.status != HTTP_CONFLICT || attempt == MAX_ATTEMPTS)
            return false;
    }
}

static void *run(void *context)
{
    struct kube_cordoner *cordoner = context;
    struct pollfd items[] = {{.fd = cordoner->stop_fd, .events = POLLIN},
                             {.fd = drain_queue_fd(cordoner->cordons), .events = POLLIN}};
    while (poll(items, ARRAY_LEN(items), -1) < 0 || !items[0].revents) {
        struct drain_action action;
        struct error err;
        if (drain_queue_take(cordoner->cordons, &action))
            drain_queue_finish(cordoner->cordons, action,
                               carry_out(cordoner, &action, &err) ? NULL : &err);
    }
    return NULL;
}

static void cordoner_free(struct kube_cordoner *cordoner)
{
    remote_free(cordoner->api.remote);
    free(cordoner);
}

struct kube_cordoner *kube_cordoner_start(const struct kubernetes_options *options,
                                          struct drain_queue *cordons, int stop_fd,
                                          struct error *err)
{
    struct kube_cordoner *cordoner = xcalloc(1, sizeof(*cordoner));
    *cordoner = (struct kube_cordoner){.api = {options, remote_new(options->tls, stop_fd)},
                                       .cordons = cordons,
                                       .stop_fd = stop_fd};
    if ((errno = pthread_create(&cordoner->thread, NULL, run, cordoner)) == 0)
        return cordoner;
    error_set(err, ERR_REFUSED, "cannot start the thread that cordons: %s", strerror(errno));
    cordoner_free(cordoner);
    return NULL;
}

void kube_cordoner_join(struct kube_cordoner *cordoner)
{
    if (!cordoner)
        return;
    pthread_join(cordoner->thread, NULL);
    cordoner_free(cordoner);
}
