#include "lib/keeper.h"

#include "lib/oom_guard.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <search.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RETRY_AFTER (200 * MILLISECOND)
#define LONGEST_PERIOD (5 * SECOND) /* Even with a long lease, a lost claim is noticed soon. */
#define LONGEST_LEASE_MS ((uint64_t)(365 * DAY / MILLISECOND))

/* It is in the heap, or being renewed, or in the list of the lost. Whoever takes it from there
 * frees it if it is removed. Until then it is in the tree too. */
struct kept {
    const char *id; /* This comes first, so that a pointer to an id is a key for the tree. */
    mono_ns due_at, held_until;
    bool removed;
    struct kept *next_lost;
    char text[];
};

struct keeper {
    const struct route *route;
    pthread_t thread;
    int wake_fd, lost_fd;
    struct kept *reported; /* What keeper_next_lost last gave. */

    pthread_mutex_t lock; /* It guards the rest. */
    bool stopping;
    void *by_id;
    struct kept **heap; /* The first is due soonest. There is always room for one more. */
    size_t count, capacity;
    struct kept *lost;
};

static int compare_ids(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static struct kept *find(struct keeper *keeper, const char *id)
{
    struct kept **found = tfind(&id, &keeper->by_id, compare_ids);
    return found ? *found : NULL;
}

static void forget(struct keeper *keeper, struct kept *kept)
{
    if (kept && !kept->removed) {
        tdelete(kept, &keeper->by_id, compare_ids);
        kept->removed = true;
    }
}

static void heap_push(struct keeper *keeper, struct kept *kept)
{
    size_t at = keeper->count++;
    for (; at && keeper->heap[(at - 1) / 2]->due_at > kept->due_at; at = (at - 1) / 2)
        keeper->heap[at] = keeper->heap[(at - 1) / 2];
    keeper->heap[at] = kept;
}

static struct kept *heap_pop(struct keeper *keeper)
{
    struct kept **heap = keeper->heap, *first = heap[0], *last = heap[--keeper->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < keeper->count; at = child) {
        child += child + 1 < keeper->count && heap[child + 1]->due_at < heap[child]->due_at;
        if (heap[child]->due_at >= last->due_at)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static bool is_whole(const Pb__Claim *claim)
{
    return claim && claim->id && claim->ttl_ms && !claim->n_lapsed_nodes;
}

/* The lease is counted from the question, because the answer may have been slow. */
static void note_renewal(struct kept *kept, mono_ns asked_at, uint64_t ttl_ms)
{
    mono_ns lease = (mono_ns)(ttl_ms < LONGEST_LEASE_MS ? ttl_ms : LONGEST_LEASE_MS) * MILLISECOND;
    kept->held_until = asked_at + lease;
    kept->due_at = asked_at + earliest(lease / 3, LONGEST_PERIOD);
}

struct renewer {
    struct arena *arena;
    struct requester *requester;
};

/* Fails with GPUROLL_NOT_FOUND if the claim is lost. */
static const Pb__Claim *renew(struct renewer *renewer, const struct route *route, const char *id,
                              struct gpuroll_error *error)
{
    OOM_GUARD(error);
    renewer->arena = renewer->arena ? renewer->arena : arena_new();
    renewer->requester = renewer->requester ? renewer->requester : requester_new(route);
    arena_reset(renewer->arena);
    Pb__Request *request = PB_NEW(renewer->arena, request);
    request->query_case = PB__REQUEST__QUERY_RENEW;
    request->renew = PB_NEW(renewer->arena, renew_request);
    request->renew->id = (char *)id;
    struct error err;
    const Pb__Reply *reply = requester_call(renewer->requester, renewer->arena, request, &err);
    if (reply)
        error_set(&err, ERR_ABSENT, "the claim has lapsed");
    return oom_guard_leave(reply && is_whole(reply->renew->claim) ? reply->renew->claim : NULL,
                           &err, error);
}

/* This and the next are called with the lock, and give it up while they wait. */
static void renew_first(struct keeper *keeper, struct renewer *renewer)
{
    struct kept *kept = heap_pop(keeper);
    struct gpuroll_error error = {0};
    const Pb__Claim *claim = NULL;
    mono_ns asked_at = clock_now();
    if (!kept->removed) {
        pthread_mutex_unlock(&keeper->lock);
        claim = renew(renewer, keeper->route, kept->id, &error);
        pthread_mutex_lock(&keeper->lock);
    }

    if (kept->removed) {
        free(kept);
    } else if (error.code == GPUROLL_NOT_FOUND) {
        kept->held_until = 0;
        kept->next_lost = keeper->lost;
        keeper->lost = kept;
        eventfd_write(keeper->lost_fd, 1);
    } else {
        kept->due_at = asked_at + RETRY_AFTER;
        if (claim)
            note_renewal(kept, asked_at, claim->ttl_ms);
        heap_push(keeper, kept);
    }
}

static void sleep_for(struct keeper *keeper, int timeout_ms)
{
    pthread_mutex_unlock(&keeper->lock);
    poll(&(struct pollfd){.fd = keeper->wake_fd, .events = POLLIN}, 1, timeout_ms);
    eventfd_read(keeper->wake_fd, &(eventfd_t){0});
    pthread_mutex_lock(&keeper->lock);
}

static void *run(void *argument)
{
    struct keeper *keeper = argument;
    struct renewer renewer = {0};
    pthread_mutex_lock(&keeper->lock);
    while (!keeper->stopping) {
        mono_ns now = clock_now();
        if (keeper->count && keeper->heap[0]->due_at <= now)
            renew_first(keeper, &renewer);
        else
            sleep_for(keeper, keeper->count ? clock_timeout_ms(now, keeper->heap[0]->due_at) : -1);
    }
    pthread_mutex_unlock(&keeper->lock);
    requester_free(renewer.requester);
    arena_free(renewer.arena);
    return NULL;
}

/* All signals are blocked in the new thread, so that it receives none of the program's. */
static int start_thread(struct keeper *keeper)
{
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int failure = pthread_create(&keeper->thread, NULL, run, keeper);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    return failure;
}

struct keeper *keeper_new(const struct route *route, struct error *err)
{
    int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int lost_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct keeper *keeper = wake_fd >= 0 && lost_fd >= 0 ? malloc(sizeof(*keeper)) : NULL;
    int failure = errno;
    if (keeper) {
        *keeper = (struct keeper){route, .wake_fd = wake_fd, .lost_fd = lost_fd,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
        if (!(failure = start_thread(keeper)))
            return keeper;
    }
    error_set(err, ERR_REFUSED, "cannot start renewing claims: %s", strerror(failure));
    if (wake_fd >= 0)
        close(wake_fd);
    if (lost_fd >= 0)
        close(lost_fd);
    free(keeper);
    return NULL;
}

void keeper_free(struct keeper *keeper)
{
    if (!keeper)
        return;
    pthread_mutex_lock(&keeper->lock);
    keeper->stopping = true;
    pthread_mutex_unlock(&keeper->lock);
    eventfd_write(keeper->wake_fd, 1);
    pthread_join(keeper->thread, NULL);

    while (keeper_next_lost(keeper))
        continue;
    for (size_t i = 0; i < keeper->count; i++) {
        forget(keeper, keeper->heap[i]);
        free(keeper->heap[i]);
    }
    free(keeper->heap);
    close(keeper->wake_fd);
    close(keeper->lost_fd);
    free(keeper);
}

/* It leaves room for the claim that the thread may be renewing. */
static bool make_room(struct keeper *keeper)
{
    if (keeper->count + 2 <= keeper->capacity)
        return true;
    size_t capacity = 2 * keeper->capacity + 16;
    struct kept **heap = realloc(keeper->heap, capacity * sizeof(struct kept *));
    if (heap) {
        keeper->heap = heap;
        keeper->capacity = capacity;
    }
    return heap != NULL;
}

bool keeper_add(struct keeper *keeper, const Pb__Claim *claim, mono_ns asked_at, struct error *err)
{
    if (!is_whole(claim))
        return FAIL(err, ERR_ABSENT, "the claim has lapsed on some of its nodes");
    size_t size = strlen(claim->id) + 1;
    struct kept *kept = calloc(1, sizeof(*kept) + size);
    if (!kept)
        return FAIL(err, ERR_REFUSED, "out of memory");
    kept->id = memcpy(kept->text, claim->id, size);
    note_renewal(kept, asked_at, claim->ttl_ms);

    pthread_mutex_lock(&keeper->lock);
    forget(keeper, find(keeper, kept->id));
    bool added = make_room(keeper) && tsearch(kept, &keeper->by_id, compare_ids);
    if (added)
        heap_push(keeper, kept);
    else
        free(kept);
    pthread_mutex_unlock(&keeper->lock);
    eventfd_write(keeper->wake_fd, 1);
    return added || FAIL(err, ERR_REFUSED, "out of memory");
}

void keeper_remove(struct keeper *keeper, const char *id)
{
    pthread_mutex_lock(&keeper->lock);
    forget(keeper, find(keeper, id));
    pthread_mutex_unlock(&keeper->lock);
}

bool keeper_holds(struct keeper *keeper, const char *id)
{
    pthread_mutex_lock(&keeper->lock);
    const struct kept *kept = find(keeper, id);
    bool held = kept && clock_now() < kept->held_until;
    pthread_mutex_unlock(&keeper->lock);
    return held;
}

const char *keeper_next_lost(struct keeper *keeper)
{
    pthread_mutex_lock(&keeper->lock);
    do {
        free(keeper->reported);
        keeper->reported = keeper->lost;
        keeper->lost = keeper->lost ? keeper->lost->next_lost : NULL;
    } while (keeper->reported && keeper->reported->removed);
    forget(keeper, keeper->reported);
    if (!keeper->lost)
        eventfd_read(keeper->lost_fd, &(eventfd_t){0});
    pthread_mutex_unlock(&keeper->lock);
    return keeper->reported ? keeper->reported->id : NULL;
}

int keeper_fd(const struct keeper *keeper)
{
    return keeper->lost_fd;
}
