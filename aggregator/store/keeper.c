#include "store/keeper.h"

#include "base/log.h"
#include "store/database.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RETRY_AFTER SECOND

struct keeper {
    struct core *core;
    struct database *database;
    mono_ns retry_at;
    pthread_t thread;

    /* `work` hands `batch` to the thread, with NULL to stop it. `finished` hands `outcome` back. */
    sem_t work;
    const struct write *batch;
    struct error outcome;
    atomic_bool finished;
    int fd;
};

static void *run(void *context)
{
    struct keeper *keeper = context;
    for (;;) {
        while (sem_wait(&keeper->work) != 0)
            continue;
        if (!keeper->batch)
            return NULL;
        if (database_commit(keeper->database, keeper->batch, &keeper->outcome))
            keeper->outcome.code = ERR_NONE;
        keeper->finished = true;
        eventfd_write(keeper->fd, 1);
    }
}

static bool restore(void *core, const char *key, struct bytes value, struct error *err)
{
    return core_restore(core, key, value, clock_now(), err);
}

static void keeper_free(struct keeper *keeper)
{
    database_close(keeper->database);
    sem_destroy(&keeper->work);
    close(keeper->fd);
    free(keeper);
}

struct keeper *keeper_start(const char *folder, struct core *core, struct error *err)
{
    struct database *database = database_open(folder, restore, core, err);
    if (!database)
        return NULL;
    core_restored(core);

    struct keeper *keeper = xcalloc(1, sizeof(*keeper));
    keeper->core = core;
    keeper->database = database;
    sem_init(&keeper->work, 0, 0);
    keeper->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (keeper->fd >= 0 && (errno = pthread_create(&keeper->thread, NULL, run, keeper)) == 0)
        return keeper;
    error_set(err, ERR_REFUSED, "cannot start writing the store: %s", strerror(errno));
    keeper_free(keeper);
    return NULL;
}

static void await_batch(struct keeper *keeper)
{
    while (keeper->core->writes.in_flight && !keeper_collect(keeper, clock_now()))
        poll(&(struct pollfd){.fd = keeper->fd, .events = POLLIN}, 1, -1);
}

void keeper_stop(struct keeper *keeper)
{
    if (!keeper)
        return;
    await_batch(keeper);
    keeper_write(keeper, true, clock_now());
    await_batch(keeper);
    keeper->batch = NULL;
    sem_post(&keeper->work);
    pthread_join(keeper->thread, NULL);
    keeper_free(keeper);
}

int keeper_fd(const struct keeper *keeper)
{
    return keeper->fd;
}

void keeper_write(struct keeper *keeper, bool awaited, mono_ns now)
{
    const struct write *batch =
        awaited || now >= keeper->retry_at ? writes_start(&keeper->core->writes) : NULL;
    if (!batch)
        return;
    keeper->batch = batch;
    sem_post(&keeper->work);
}

uint64_t keeper_collect(struct keeper *keeper, mono_ns now)
{
    eventfd_read(keeper->fd, &(eventfd_t){0});
    if (!atomic_exchange(&keeper->finished, false))
        return 0;

    struct core *core = keeper->core;
    const char *failure = keeper->outcome.code ? keeper->outcome.message : NULL;
    if (failure && !core->store_failure)
        log_warning("new claims are refused until the store can be written: %s", failure);
    else if (!failure && core->store_failure)
        log_info("the store can be written again");
    keeper->retry_at = failure ? now + RETRY_AFTER : now;
    core_finish_writes(core, failure, now);
    return core->writes.started;
}
