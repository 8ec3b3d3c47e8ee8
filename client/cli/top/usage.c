#include "cli/top/usage.h"

#include "base/text.h"
#include "wire/device.h"

#include <pthread.h>
#include <signal.h>

/* The table is freed with the answer's arena. */
#define uthash_malloc(size) arena_alloc(answer->arena, size)
#define uthash_free(pointer, size) ((void)0)
#include "base/sparse_hash.h"

/* After an answer, top rests for a multiple of the time that it took, so that it uses only a small
 * part of a large aggregator's time. The rest is at least a second. */
#define REST_FACTOR 20
#define MAX_REST (10 * SECOND)

struct entry {
    struct usage_figures figures;
    UT_hash_handle hh;
};

struct answer {
    struct arena *arena; /* NULL if there is no answer. */
    struct usage_question question;
    struct invocation call;
    struct error err;
    struct entry *entries;
    mono_ns asked_at, answered_at;
};

struct usage {
    const struct invocation *call;
    const Pb__Filter *watched;
    struct answer shown;
    struct answer next; /* While `waiting` is set, only the thread may touch it. */
    bool waiting;
    pthread_t thread;
};

static void add_entry(struct answer *answer, const char *key, struct usage_figures figures)
{
    struct entry *entry = ARENA_NEW(answer->arena, struct entry);
    entry->figures = figures;
    key = arena_strdup(answer->arena, key);
    HASH_ADD_KEYPTR(hh, answer->entries, key, strlen(key), entry);
}

static void add_usage(struct answer *answer, const char *key, const Pb__Usage *usage)
{
    add_entry(answer, text_or(key, ""),
              (struct usage_figures){FIGURE(usage, busy_percent), FIGURE(usage, memory_bytes),
                                     FIGURE(usage, jobs), FIGURE(usage, gpus),
                                     FIGURE(usage, shares), FIGURE(usage, gpus_idle),
                                     FIGURE(usage, gpus_unclaimed)});
}

/* Frees the page that has been read, and gives a copy of its token. */
static char *turn_page(struct answer *answer, const char *token)
{
    char *copy = arena_strdup(answer->arena, token);
    arena_reset(answer->call.arena);
    return copy;
}

static const char *holder_key(struct arena *arena, const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    return arena_concat(arena, text_or(gpu->id, ""), " ",
                        holder->job || holder->claim
                            ? holder_id(holder)
                            : arena_printf(arena, "of %s", text_or(holder->user, "")));
}

static void fetch_jobs(struct answer *answer, Pb__Filter *filter)
{
    Pb__JobsRequest *request = PB_NEW(answer->arena, jobs_request);
    request->filter = filter;
    const Pb__JobsOutput *page;
    do {
        page = ASK(&answer->call, JOBS, jobs, request);
        for (size_t i = 0; page && i < page->n_jobs; i++)
            add_usage(answer, page->jobs[i]->job, page->jobs[i]);
    } while (page && (request->page_token = turn_page(answer, page->next_page_token)));
}

static void fetch_users(struct answer *answer, Pb__Filter *filter)
{
    Pb__UsersRequest *request = PB_NEW(answer->arena, users_request);
    request->filter = filter;
    const Pb__UsersOutput *page;
    do {
        page = ASK(&answer->call, USERS, users, request);
        for (size_t i = 0; page && i < page->n_users; i++)
            add_usage(answer, page->users[i]->user, page->users[i]);
    } while (page && (request->page_token = turn_page(answer, page->next_page_token)));
}

static void fetch_holders(struct answer *answer, Pb__Filter *filter)
{
    Pb__GpusRequest *request = PB_NEW(answer->arena, gpus_request);
    request->filter = filter;
    PB_SET(request, lean, true);
    const Pb__GpusReply *all = ASK_ALL(&answer->call, GPUS, gpus, request, gpus);
    for (size_t i = 0; all && i < all->n_gpus; i++) {
        const Pb__Gpu *gpu = all->gpus[i];
        for (size_t h = 0; h < gpu_count_users(gpu); h++) {
            const Pb__Holder *holder = gpu_user(gpu, h);
            if (holder->job || holder->claim || holder->user)
                add_entry(answer, holder_key(answer->call.arena, gpu, holder),
                          (struct usage_figures){FIGURE(holder, busy_percent),
                                                 .memory_bytes = FIGURE(holder, memory_bytes)});
        }
    }
}

/* A request that fails leaves entries out, so that their figures are shown as unknown. */
static void *fetch(void *context)
{
    struct usage *usage = context;
    struct answer *answer = &usage->next;
    AUTO(arena) replies = arena_new();
    answer->call.arena = replies;
    Pb__Filter *filter = PB_NEW(answer->arena, filter);
    filter->nodes = (char *)text_or(answer->question.node, usage->watched->nodes);
    filter->labels = usage->watched->labels;
    filter->jobs = (char *)answer->question.job;
    filter->users = (char *)answer->question.user;
    if (answer->question.kind == USAGE_OF_JOBS)
        fetch_jobs(answer, filter);
    else if (answer->question.kind == USAGE_OF_USERS)
        fetch_users(answer, filter);
    else
        fetch_holders(answer, filter);
    answer->answered_at = clock_now();
    return NULL;
}

static void start(struct usage *usage, struct usage_question question, mono_ns now)
{
    struct arena *arena = arena_new();
    question.node = arena_strdup(arena, question.node);
    question.job = arena_strdup(arena, question.job);
    question.user = arena_strdup(arena, question.user);
    usage->next = (struct answer){arena, question, *usage->call, .asked_at = now};
    usage->next.call.err = &usage->next.err;
    usage->next.call.progress = (struct progress){0};

    /* Signals must go to the main thread, whose wait they end. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    usage->waiting = pthread_create(&usage->thread, NULL, fetch, usage) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!usage->waiting)
        arena_free(TAKE(usage->next.arena));
}

static bool is_same(struct usage_question a, struct usage_question b)
{
    return a.kind == b.kind && text_equal(a.node, b.node) && text_equal(a.job, b.job) &&
           text_equal(a.user, b.user);
}

static bool is_due(const struct answer *shown, struct usage_question question, mono_ns now)
{
    mono_ns rest = REST_FACTOR * (shown->answered_at - shown->asked_at);
    return !is_same(shown->question, question) ||
           now - shown->answered_at >= (rest < SECOND     ? SECOND
                                        : rest < MAX_REST ? rest
                                                          : MAX_REST);
}

struct usage *usage_new(const struct invocation *call, const Pb__Filter *watched)
{
    struct usage *usage = xcalloc(1, sizeof(*usage));
    usage->call = call;
    usage->watched = watched;
    return usage;
}

void usage_free(struct usage *usage)
{
    if (usage->waiting)
        pthread_join(usage->thread, NULL);
    arena_free(usage->next.arena);
    arena_free(usage->shown.arena);
    free(usage);
}

bool usage_update(struct usage *usage, struct usage_question question, mono_ns now)
{
    bool arrived = usage->waiting && pthread_tryjoin_np(usage->thread, NULL) == 0;
    bool first = arrived && !is_same(usage->shown.question, usage->next.question);
    if (arrived) {
        arena_free(usage->shown.arena);
        usage->shown = usage->next;
        usage->next = (struct answer){0};
        usage->waiting = false;
    }
    /* An answer that is no longer renewed must not be shown when its view is opened again. */
    if (question.kind == USAGE_NOTHING) {
        arena_free(usage->shown.arena);
        usage->shown = (struct answer){0};
    } else if (!usage->waiting && is_due(&usage->shown, question, now)) {
        start(usage, question, now);
    }
    return first;
}

bool usage_is_waiting(const struct usage *usage)
{
    return usage->waiting;
}

static const struct usage_figures *find(const struct usage *usage, const char *key)
{
    struct entry *entry;
    HASH_FIND_STR(usage->shown.entries, key, entry);
    return entry ? &entry->figures : NULL;
}

const struct usage_figures *usage_of_job(const struct usage *usage, const char *id)
{
    return usage->shown.question.kind == USAGE_OF_JOBS ? find(usage, id) : NULL;
}

const struct usage_figures *usage_of_user(const struct usage *usage, const char *name)
{
    return usage->shown.question.kind == USAGE_OF_USERS ? find(usage, name) : NULL;
}

const struct usage_figures *usage_of_holder(const struct usage *usage, const Pb__Gpu *gpu,
                                            const Pb__Holder *holder)
{
    AUTO(arena) arena = arena_new();
    return usage->shown.question.kind == USAGE_OF_HOLDERS
               ? find(usage, holder_key(arena, gpu, holder))
               : NULL;
}
