#include "kubernetes/sync.h"

#include "base/text.h"
#include "drainer.h"
#include "kubernetes/cordon.h"
#include "kubernetes/watcher.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#define CHANGES_PER_CALL 16

struct queued_change {
    struct kube_change change;
    struct queued_change *prev, *next;
};

struct kubernetes_sync {
    struct arena *arena;
    struct core *core;
    struct kubernetes_options options; /* The threads' copy. */
    int stop_fd;
    struct kube_watcher *watchers[KUBE_KINDS];
    struct kube_cordoner *cordoner;

    pthread_mutex_t lock; /* For the queue. */
    struct queued_change *queue;

    bool unknown[KUBE_KINDS];
    char *failures[KUBE_KINDS]; /* The last that were logged. Owned. */
    bool applying, cordoning;   /* What is left to do since the pods were last current. */
    struct drainer drainer;
};

static void enqueue(void *context, const struct kube_change *change)
{
    struct kubernetes_sync *sync = context;
    struct queued_change *queued = xcalloc(1, sizeof(*queued));
    queued->change = *change;
    pthread_mutex_lock(&sync->lock);
    DL_APPEND(sync->queue, queued);
    pthread_mutex_unlock(&sync->lock);
}

static bool dequeue(struct kubernetes_sync *sync, struct kube_change *out)
{
    pthread_mutex_lock(&sync->lock);
    struct queued_change *queued = sync->queue;
    if (queued)
        DL_DELETE(sync->queue, queued);
    pthread_mutex_unlock(&sync->lock);
    if (!queued)
        return false;
    *out = queued->change;
    free(queued);
    return true;
}

struct kubernetes_sync *kubernetes_sync_start(struct core *core,
                                              const struct kubernetes_options *options,
                                              struct error *err)
{
    struct arena *arena = arena_new();
    struct kubernetes_sync *sync = ARENA_NEW(arena, struct kubernetes_sync);
    *sync = (struct kubernetes_sync){.arena = arena,
                                     .core = core,
                                     .options = kubernetes_options_copy(arena, options),
                                     .stop_fd = eventfd(0, EFD_CLOEXEC),
                                     .lock = PTHREAD_MUTEX_INITIALIZER,
                                     .drainer = {.core = core}};
    core_update_allocation(
        core, (struct alloc_update){.kubernetes = &(struct kube_change){.type = KUBE_START}});
    json_object_seed(0); /* Jansson asks for this before threads use it. */
    bool started = (sync->stop_fd >= 0 ||
                    FAIL(err, ERR_REFUSED, "cannot watch Kubernetes: %s", strerror(errno))) &&
                   (sync->drainer.queue = drain_queue_new(true, err)) &&
                   (sync->cordoner = kube_cordoner_start(&sync->options, sync->drainer.queue,
                                                         sync->stop_fd, err));
    for (enum kube_kind kind = 0; started && kind < KUBE_KINDS; kind++) {
        sync->unknown[kind] = true;
        sync->watchers[kind] =
            kube_watcher_start(kind, &sync->options, sync->stop_fd, enqueue, sync, err);
        started = sync->watchers[kind] != NULL;
    }
    if (started)
        return sync;
    kubernetes_sync_stop(sync);
    return NULL;
}

void kubernetes_sync_stop(struct kubernetes_sync *sync)
{
    if (!sync)
        return;
    eventfd_write(sync->stop_fd, 1);
    kube_cordoner_join(sync->cordoner);
    drain_queue_free(sync->drainer.queue);
    for (size_t kind = 0; kind < KUBE_KINDS; kind++) {
        kube_watcher_join(sync->watchers[kind]);
        free(sync->failures[kind]);
    }
    for (struct kube_change change; dequeue(sync, &change);) {
        kube_object_free(change.object);
        free(change.failure);
    }
    close(sync->stop_fd);
    arena_free(sync->arena);
}

static bool is_known(const struct kubernetes_sync *sync)
{
    return !memchr(sync->unknown, true, sizeof(sync->unknown));
}

/* libcurl's messages have a duration in them, which would make each attempt's look new. */
static bool differ_beyond_digits(const char *a, const char *b)
{
    for (; a && (*a || *b); a += *a != '\0', b += *b != '\0') {
        a += strspn(a, "0123456789");
        b += strspn(b, "0123456789");
        if (*a != *b)
            return true;
    }
    return !a;
}

static void note_state(struct kubernetes_sync *sync, const struct kube_change *change)
{
    bool was_known = is_known(sync);
    char **logged = &sync->failures[change->kind];
    sync->unknown[change->kind] = change->type == KUBE_FAILED;
    if (change->failure)
        log_warning("allocation is unknown: %s", change->failure);
    free(*logged);
    *logged = change->failure ? xstrdup(change->failure) : NULL;
    if (is_known(sync) && !was_known)
        log_info("Kubernetes's API server answers");
    sync->applying = true;
    sync->cordoning |= is_known(sync) && change->kind == KUBE_POD;
}

bool kubernetes_sync_work(struct kubernetes_sync *sync, const struct kubernetes_options *options,
                          mono_ns now)
{
    if (!sync)
        return false;
    drain_queue_allow_until(sync->drainer.queue, core_acts_until(sync->core));
    size_t taken = 0;
    for (struct kube_change change; taken < CHANGES_PER_CALL && dequeue(sync, &change); taken++) {
        if (change.failure && !differ_beyond_digits(sync->failures[change.kind], change.failure)) {
            free(change.failure);
            continue;
        }
        if (change.type == KUBE_CURRENT || change.type == KUBE_FAILED)
            note_state(sync, &change);
        sync->applying |= change.kind == KUBE_TAINT_RULE; /* It may concern every node. */
        core_update_allocation(sync->core, (struct alloc_update){.kubernetes = &change});
    }
    if (sync->applying)
        sync->applying = core_continue_update(sync->core, now);
    else if (sync->cordoning)
        sync->cordoning =
            drainer_work(&sync->drainer, options->cordon, &options->cordon_rules, now);
    return taken == CHANGES_PER_CALL || sync->applying || sync->cordoning;
}
