#include "kubernetes/cordon.h"

#include "base/log.h"
#include "base/text.h"
#include "kubernetes/api.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_NODE_BYTES (16 * MIB)
#define MAX_ATTEMPTS 3
#define HTTP_CONFLICT 409

struct kube_cordoner {
    pthread_t thread;
    struct kube_api api;
    int stop_fd, actions[2], failures[2];
    _Atomic mono_ns may_act_until;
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
                                                  kube_api_escape(arena, action->node)),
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
    size_t size = json_dumpb(patch, NULL, 0, JSON_COMPACT);
    char *text = arena_alloc(arena, size + 1);
    json_dumpb(patch, text, size, JSON_COMPACT);
    return text;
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
                         kube_api_escape(arena, action->node)),
            .content_type = "application/merge-patch+json",
            .body = make_patch(arena, action, version),
            .timeout = cordoner->api.options->timeout,
            .max_bytes = MAX_NODE_BYTES};
        if (clock_now() >= atomic_load(&cordoner->may_act_until))
            return FAIL(err, ERR_REFUSED, "this aggregator is no longer the one that may act");
        if (kube_api_call(&cordoner->api, request, &reply, err))
            return true;
        if (reply.status != HTTP_CONFLICT || attempt == MAX_ATTEMPTS)
            return false;
    }
}

static void act(struct kube_cordoner *cordoner, struct drain_action action)
{
    struct drain_words words = drain_words_of(true);
    struct error err;
    if (carry_out(cordoner, &action, &err)) {
        log_info("%s %s: %s", action.drain ? words.drained : words.resumed, action.node,
                 action.reason);
        return;
    }
    log_warning("did not %s %s: %s", action.drain ? words.drain : words.resume, action.node,
                err.message);
    snprintf(action.reason, sizeof(action.reason), "%.250s", err.message);
    if (write(cordoner->failures[1], &action, sizeof(action)) < 0)
        log_warning("too many actions have failed at once for each to be a finding");
}

static void *run(void *context)
{
    struct kube_cordoner *cordoner = context;
    struct pollfd items[] = {{.fd = cordoner->stop_fd, .events = POLLIN},
                             {.fd = cordoner->actions[0], .events = POLLIN}};
    while (poll(items, ARRAY_LEN(items), -1) < 0 || !items[0].revents) {
        struct drain_action action;
        if (read(cordoner->actions[0], &action, sizeof(action)) == sizeof(action))
            act(cordoner, action);
    }
    return NULL;
}

static void cordoner_free(struct kube_cordoner *cordoner)
{
    for (size_t i = 0; i < 2; i++) {
        close(cordoner->actions[i]);
        close(cordoner->failures[i]);
    }
    remote_free(cordoner->api.remote);
    free(cordoner);
}

struct kube_cordoner *kube_cordoner_start(const struct kubernetes_options *options, int stop_fd,
                                          struct error *err)
{
    struct kube_cordoner *cordoner = xcalloc(1, sizeof(*cordoner));
    *cordoner = (struct kube_cordoner){.api = {options, remote_new(options->tls, stop_fd)},
                                       .stop_fd = stop_fd,
                                       .actions = {-1, -1},
                                       .failures = {-1, -1},
                                       .may_act_until = INT64_MAX};
    if (pipe2(cordoner->actions, O_CLOEXEC | O_NONBLOCK) == 0 &&
        pipe2(cordoner->failures, O_CLOEXEC | O_NONBLOCK) == 0 &&
        (errno = pthread_create(&cordoner->thread, NULL, run, cordoner)) == 0)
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

void kube_cordoner_allow_until(struct kube_cordoner *cordoner, mono_ns until)
{
    atomic_store(&cordoner->may_act_until, until);
}

void kube_cordoner_act(struct kube_cordoner *cordoner, const struct drain_action *action)
{
    if (write(cordoner->actions[1], action, sizeof(*action)) < 0)
        log_warning("too many actions are waiting for Kubernetes; %s is put off", action->node);
}

bool kube_cordoner_take_failure(struct kube_cordoner *cordoner, struct drain_action *out)
{
    return read(cordoner->failures[0], out, sizeof(*out)) == sizeof(*out);
}
