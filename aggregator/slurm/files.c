#include "slurm/files.h"

#include "base/condition.h"
#include "base/log.h"
#include "wire/decode.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#define LOOK_EVERY (500 * MILLISECOND)
#define SETTLE (100 * MILLISECOND) /* An editor may write a file in several steps. */

static struct slurm_files *new_files(void)
{
    struct slurm_files *files = xcalloc(1, sizeof(*files));
    files->arena = arena_new();
    return files;
}

static struct slurm_files *parsed(struct slurm_files *files)
{
    files->gres = conf_files_gres(files->arena, files->gres_files);
    files->slurm = conf_files_slurm(files->arena, files->slurm_files);
    return files;
}

struct slurm_files *slurm_files_load(struct slurm_paths paths, struct error *err)
{
    AUTO(slurm_files) files = new_files();
    if (paths.gres_conf)
        files->gres_files = conf_files_load(files->arena, paths.gres_conf, err);
    if (paths.slurm_conf)
        files->slurm_files = conf_files_load(files->arena, paths.slurm_conf, err);
    if (!paths.gres_conf != !files->gres_files || !paths.slurm_conf != !files->slurm_files)
        return NULL;
    return parsed(TAKE(files));
}

void slurm_files_free(struct slurm_files *files)
{
    if (files)
        arena_free(files->arena);
    free(files);
}

const struct gres_note *slurm_files_fault(const struct slurm_files *files)
{
    const struct gres_note *fault = files->slurm ? gres_fatal_note(&files->slurm->parse) : NULL;
    return fault || !files->gres ? fault : gres_fatal_note(&files->gres->parse);
}

struct slurm_watcher {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    bool stopping;
    struct slurm_files *seen; /* The thread's own copy, not parsed. */
    _Atomic(struct slurm_files *) news;
};

static struct slurm_files *copy_texts(const struct slurm_files *files)
{
    struct slurm_files *copy = new_files();
    if (files->gres_files)
        copy->gres_files = message_copy(copy->arena, &files->gres_files->base);
    if (files->slurm_files)
        copy->slurm_files = message_copy(copy->arena, &files->slurm_files->base);
    return copy;
}

static Pb__ConfFiles *read_again(struct arena *arena, const Pb__ConfFiles *old)
{
    struct error err;
    Pb__ConfFiles *files = old ? conf_files_load(arena, old->files[0]->path, &err) : NULL;
    return files || !old ? files : conf_files_failed(arena, old->files[0]->path, &err);
}

static bool is_current(const struct slurm_files *files)
{
    return conf_files_current(files->gres_files) && conf_files_current(files->slurm_files);
}

/* False when told to stop. */
static bool rest(struct slurm_watcher *watcher, mono_ns duration)
{
    struct timespec until = condition_deadline(duration);
    pthread_mutex_lock(&watcher->lock);
    while (!watcher->stopping &&
           pthread_cond_timedwait(&watcher->wake, &watcher->lock, &until) == 0)
        continue;
    bool stopping = watcher->stopping;
    pthread_mutex_unlock(&watcher->lock);
    return !stopping;
}

static void *watch(void *context)
{
    struct slurm_watcher *watcher = context;
    while (rest(watcher, LOOK_EVERY)) {
        if (is_current(watcher->seen))
            continue;
        AUTO(slurm_files) files = new_files();
        files->gres_files = read_again(files->arena, watcher->seen->gres_files);
        files->slurm_files = read_again(files->arena, watcher->seen->slurm_files);
        if (!rest(watcher, SETTLE) || !is_current(files))
            continue;
        slurm_files_free(watcher->seen);
        watcher->seen = copy_texts(files);
        slurm_files_free(atomic_exchange(&watcher->news, parsed(TAKE(files))));
    }
    return NULL;
}

struct slurm_watcher *slurm_watcher_start(const struct slurm_files *current)
{
    if (!current->gres_files && !current->slurm_files)
        return NULL;
    struct slurm_watcher *watcher = xcalloc(1, sizeof(*watcher));
    pthread_mutex_init(&watcher->lock, NULL);
    condition_init(&watcher->wake);
    watcher->seen = copy_texts(current);
    if (pthread_create(&watcher->thread, NULL, watch, watcher) == 0)
        return watcher;

    log_warning("cannot start a thread, so Slurm's files are read again only on SIGHUP");
    slurm_files_free(watcher->seen);
    free(watcher);
    return NULL;
}

void slurm_watcher_stop(struct slurm_watcher *watcher)
{
    if (!watcher)
        return;
    pthread_mutex_lock(&watcher->lock);
    watcher->stopping = true;
    pthread_cond_signal(&watcher->wake);
    pthread_mutex_unlock(&watcher->lock);
    pthread_join(watcher->thread, NULL);
    slurm_files_free(slurm_watcher_take(watcher));
    slurm_files_free(watcher->seen);
    free(watcher);
}

struct slurm_files *slurm_watcher_take(struct slurm_watcher *watcher)
{
    return watcher ? atomic_exchange(&watcher->news, NULL) : NULL;
}
