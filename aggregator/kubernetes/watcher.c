#include "kubernetes/watcher.h"

#include "base/text.h"
#include "kubernetes/api.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Parsed JSON takes ten times the room of its text, so a page that is larger than this is asked for
 * again with fewer objects. */
#define PAGE_OBJECTS 250
#define MAX_PAGE_BYTES (4 * MIB)
#define MAX_OBJECT_BYTES (16 * MIB)
#define MAX_PAGES 100000

#define NICENESS 5 /* A listing keeps a core busy, and the loop goes first. */

#define FIRST_PAUSE (250 * MILLISECOND)
#define LONGEST_PAUSE_IN_INTERVALS 6
#define MAX_RETRIES_OF_PAGE 10

#define HTTP_FORBIDDEN 403
#define HTTP_NOT_FOUND 404
#define HTTP_TOO_MANY_REQUESTS 429

#define DRA "/apis/resource.k8s.io/"

/* The versions that may serve a kind, newest first. */
static const char *const dra_groups[] = {DRA "v1", DRA "v1beta2", DRA "v1beta1", NULL};
static const char *const rule_groups[] = {DRA "v1", DRA "v1beta2", DRA "v1alpha3", NULL};

static const struct {
    const char *name, *selector;
    const char *const *groups; /* NULL for a kind that every cluster has. */
} kinds[KUBE_KINDS] = {
    [KUBE_NODE] = {"nodes", "", NULL},
    [KUBE_POD] =
        {"pods",
         "&fieldSelector=spec.nodeName!%3D,status.phase!%3DSucceeded,status.phase!%3DFailed", NULL},
    [KUBE_SLICE] = {"resourceslices", "", dra_groups},
    [KUBE_CLAIM] = {"resourceclaims", "", dra_groups},
    [KUBE_TAINT_RULE] = {"devicetaintrules", "", rule_groups},
};

struct kube_watcher {
    pthread_t thread;
    enum kube_kind kind;
    struct kube_api api;
    struct kube_feed *feed;
    int stop_fd;
    kube_change_sink *sink;
    void *context;

    const char *group; /* The path that serves the kind, or NULL if none does. */
    bool listed;       /* The feed's version is one to watch from. */
    bool current;      /* The core was last told so. */
    mono_ns told_at;   /* When it was last told so. */
    mono_ns pause;     /* After the next failure. */

    /* Of the latest request. */
    struct remote_reply reply;
    struct error event_error;
    bool event_failed;
};

/* Returns false if the thread must end. */
static bool rest(const struct kube_watcher *watcher, mono_ns duration)
{
    struct pollfd stop = {.fd = watcher->stop_fd, .events = POLLIN};
    return poll(&stop, 1, clock_timeout_ms(0, duration)) <= 0;
}

/* The server refuses before it looks whether it has the kind at all, and most have no taint rules.
 * So a missing right to those is a finding of its own, and not a failure. */
static bool are_rules_forbidden(const struct kube_watcher *watcher)
{
    return watcher->kind == KUBE_TAINT_RULE && watcher->reply.status == HTTP_FORBIDDEN;
}

static void tell_current(struct kube_watcher *watcher, mono_ns at)
{
    watcher->current = true;
    watcher->told_at = clock_now();
    watcher->sink(watcher->context,
                  &(struct kube_change){KUBE_CURRENT, watcher->kind, .at = at,
                                        .forbidden = are_rules_forbidden(watcher)});
}

static void tell_failure(struct kube_watcher *watcher, const char *verb, const struct error *err)
{
    AUTO(arena) arena = arena_new();
    watcher->current = false;
    const char *failure =
        arena_printf(arena, "cannot %s %s: %s", verb, kinds[watcher->kind].name, err->message);
    watcher->sink(watcher->context, &(struct kube_change){KUBE_FAILED, watcher->kind, clock_now(),
                                                          .failure = xstrdup(failure)});
}

static bool is_throttled(const struct kube_watcher *watcher)
{
    return watcher->reply.outcome == REMOTE_ANSWERED &&
           watcher->reply.status == HTTP_TOO_MANY_REQUESTS;
}

static bool fetch_page(struct kube_watcher *watcher, const char *token, unsigned *limit,
                       struct error *err)
{
    AUTO(arena) arena = arena_new();
    for (unsigned retries = 0;;) {
        struct remote_request request = {
            "GET",
            arena_printf(arena, "%s/%s?limit=%u%s%s%s", watcher->group, kinds[watcher->kind].name,
                         *limit, kinds[watcher->kind].selector, token ? "&continue=" : "",
                         remote_escape(arena, text_or(token, ""))),
            .timeout = watcher->api.options->timeout,
            .max_bytes = *limit > 1 ? MAX_PAGE_BYTES : MAX_OBJECT_BYTES};
        if (kube_api_call(&watcher->api, request, &watcher->reply, err))
            return true;
        if (watcher->reply.outcome == REMOTE_TOO_LARGE && *limit > 1) {
            *limit = (*limit + 3) / 4;
            continue;
        }
        /* To start the list over would only add to the server's load. */
        mono_ns wait = watcher->reply.retry_after ? watcher->reply.retry_after : SECOND;
        if (!token || !is_throttled(watcher) || retries++ == MAX_RETRIES_OF_PAGE ||
            !rest(watcher, wait))
            return false;
    }
}

/* In a cluster without the kind, it succeeds and leaves no group. */
static bool fetch_first_page(struct kube_watcher *watcher, unsigned *limit, struct error *err)
{
    watcher->group = "/api/v1";
    if (!kinds[watcher->kind].groups)
        return fetch_page(watcher, NULL, limit, err);
    for (const char *const *group = kinds[watcher->kind].groups; *group; group++) {
        watcher->group = *group;
        bool fetched = fetch_page(watcher, NULL, limit, err);
        if (are_rules_forbidden(watcher))
            break;
        if (fetched || watcher->reply.status != HTTP_NOT_FOUND)
            return fetched;
    }
    watcher->group = NULL;
    return true;
}

static bool list(struct kube_watcher *watcher, struct error *err)
{
    AUTO(arena) arena = arena_new();
    mono_ns began_at = clock_now();
    unsigned limit = PAGE_OBJECTS;
    kube_feed_begin_list(watcher->feed);
    if (!fetch_first_page(watcher, &limit, err))
        return false;
    for (size_t pages = 1; watcher->group; pages++, arena_reset(arena)) {
        const char *next;
        struct bytes page = {(const uint8_t *)watcher->reply.body, watcher->reply.size};
        if (!kube_feed_take_page(watcher->feed, page, kube_api_moment(), arena, &next, err))
            return false;
        if (!next)
            break;
        if (pages == MAX_PAGES)
            return FAIL(err, ERR_INVALID, "the list has more than %d pages", MAX_PAGES);
        if (page.size < MAX_PAGE_BYTES / 4 && 2 * limit <= PAGE_OBJECTS)
            limit *= 2;
        if (!fetch_page(watcher, next, &limit, err))
            return false;
    }
    kube_feed_end_list(watcher->feed, clock_now());
    watcher->listed = watcher->group != NULL;
    tell_current(watcher, began_at);
    return true;
}

static bool take_line(void *context, const char *line, size_t length)
{
    struct kube_watcher *watcher = context;
    watcher->event_failed =
        !kube_feed_take_event(watcher->feed, (struct bytes){(const uint8_t *)line, length},
                              kube_api_moment(), &watcher->event_error);
    return !watcher->event_failed;
}

static bool watch_once(struct kube_watcher *watcher, struct error *err)
{
    AUTO(arena) arena = arena_new();
    const struct kubernetes_options *options = watcher->api.options;
    /* After a 429, a short one catches up. */
    int64_t seconds = watcher->current ? options->interval / SECOND : 1;
    struct remote_request request = {
        "GET",
        arena_printf(arena,
                     "%s/%s?watch=1&allowWatchBookmarks=true&timeoutSeconds=%" PRId64
                     "&resourceVersion=%s%s",
                     watcher->group, kinds[watcher->kind].name, seconds,
                     remote_escape(arena, kube_feed_version(watcher->feed)),
                     kinds[watcher->kind].selector),
        .timeout = seconds * SECOND + options->timeout,
        .max_bytes = MAX_OBJECT_BYTES,
        .take_line = take_line,
        .context = watcher};
    watcher->event_failed = false;
    if (kube_api_call(&watcher->api, request, &watcher->reply, err))
        return !watcher->reply.size || FAIL(err, ERR_INVALID, "an event was cut short");
    if (watcher->event_failed)
        *err = watcher->event_error;
    return false;
}

static bool watch(struct kube_watcher *watcher, struct error *err)
{
    mono_ns began_at = clock_now();
    bool ended = watch_once(watcher, err);
    /* A proxy or a server that restarts may cut a good connection, which is worth one more try. */
    if (!ended && watcher->reply.outcome == REMOTE_UNREACHABLE && watcher->reply.status == 200 &&
        clock_now() - began_at < watcher->api.options->interval)
        ended = watch_once(watcher, err);
    watcher->listed = ended || is_throttled(watcher);
    if (!ended)
        return false;

    /* A server that ends a watch at once may not have sent all that was due. */
    mono_ns now = clock_now();
    if (now - began_at < FIRST_PAUSE) {
        watcher->listed = now - watcher->told_at < watcher->api.options->timeout;
        rest(watcher, FIRST_PAUSE);
        return watcher->listed || FAIL(err, ERR_REFUSED, "the server ends each watch at once");
    }
    watcher->pause = FIRST_PAUSE;
    tell_current(watcher, now);
    return true;
}

/* A server that is down is tried again sooner than one that refuses, or that gives bad answers. */
static mono_ns next_pause(struct kube_watcher *watcher)
{
    bool down = watcher->reply.outcome == REMOTE_UNREACHABLE;
    mono_ns pause = earliest(watcher->pause, watcher->api.options->interval *
                                                 (down ? 1 : LONGEST_PAUSE_IN_INTERVALS));
    watcher->pause = 2 * pause;
    return watcher->reply.retry_after > pause ? watcher->reply.retry_after : pause;
}

static void *run(void *context)
{
    struct kube_watcher *watcher = context;
    setpriority(PRIO_PROCESS, (id_t)syscall(SYS_gettid), NICENESS);
    for (mono_ns pause = 0; rest(watcher, pause);) {
        struct error err;
        bool watches = watcher->listed;
        if (watches ? watch(watcher, &err) : list(watcher, &err)) {
            pause = watcher->group ? 0 : watcher->api.options->interval;
        } else {
            tell_failure(watcher, watches ? "watch" : "list", &err);
            pause = next_pause(watcher);
        }
    }
    return NULL;
}

static void watcher_free(struct kube_watcher *watcher)
{
    kube_feed_free(watcher->feed);
    remote_free(watcher->api.remote);
    free(watcher);
}

struct kube_watcher *kube_watcher_start(enum kube_kind kind,
                                        const struct kubernetes_options *options, int stop_fd,
                                        kube_change_sink *sink, void *context, struct error *err)
{
    struct kube_watcher *watcher = xcalloc(1, sizeof(*watcher));
    *watcher = (struct kube_watcher){.kind = kind,
                                     .api = {options, remote_new(options->tls, stop_fd)},
                                     .feed = kube_feed_new(kind, options, sink, context),
                                     .stop_fd = stop_fd,
                                     .sink = sink,
                                     .context = context,
                                     .pause = FIRST_PAUSE};
    int failure = pthread_create(&watcher->thread, NULL, run, watcher);
    if (!failure)
        return watcher;
    error_set(err, ERR_REFUSED, "cannot start watching Kubernetes: %s", strerror(failure));
    watcher_free(watcher);
    return NULL;
}

void kube_watcher_join(struct kube_watcher *watcher)
{
    if (!watcher)
        return;
    pthread_join(watcher->thread, NULL);
    watcher_free(watcher);
}
