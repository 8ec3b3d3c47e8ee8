#include "store/writer.h"

#include "base/log.h"
#include "store/database.h"
#include "store/mark.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RETRY_AFTER SECOND
#define CHECK_STEP (500 * MILLISECOND) /* How often an idle store is looked at. */

struct store_writer {
    struct core *core;
    struct database *database;
    char *folder;
    mono_ns retry_at, check_at;
    bool in_flight, failing;
    pthread_t thread;

    /* `work` hands the thread a job, and `finished` hands its outcome back. */
    sem_t work;
    bool stop;
    const struct write *batch; /* NULL just to check that the store is there. */
    bool whole;                /* The batch is to become a new store. */
    struct store_mark mark;
    bool lost;
    struct error outcome;
    atomic_bool finished;
    int fd;
};

static void do_job(struct store_writer *writer)
{
    writer->outcome.code = ERR_NONE;
    writer->lost = !writer->whole && database_is_lost(writer->database);
    if (writer->lost)
        return;
    if (writer->batch) {
        if (!database_commit(writer->database, writer->batch, writer->whole, &writer->outcome))
            return;
        writer->outcome.code = ERR_NONE;
        writer->lost = database_is_lost(writer->database);
    }
    mark_write(writer->folder, writer->mark);
}

static void *run(void *context)
{
    struct store_writer *writer = context;
    for (;;) {
        while (sem_wait(&writer->work) != 0)
            continue;
        if (writer->stop)
            return NULL;
        do_job(writer);
        writer->finished = true;
        eventfd_write(writer->fd, 1);
    }
}

static bool restore(void *core, const char *key, struct bytes value, struct error *err)
{
    return core_restore(core, key, value, clock_now(), err);
}

static bool discard(void *core, const char *key)
{
    return core_discard_stored(core, key);
}

static void store_writer_free(struct store_writer *writer)
{
    database_close(writer->database);
    sem_destroy(&writer->work);
    close(writer->fd);
    free(writer->folder);
    free(writer);
}

struct store_writer *store_writer_start(const char *folder, struct core *core, struct error *err)
{
    struct database *database =
        database_open(folder, (struct database_reader){restore, discard, core}, err);
    if (!database)
        return NULL;
    core_restored(core, mark_read(folder), clock_unix_ms(), clock_now());

    struct store_writer *writer = xcalloc(1, sizeof(*writer));
    writer->core = core;
    writer->folder = xstrdup(folder);
    writer->database = database;
    sem_init(&writer->work, 0, 0);
    writer->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (writer->fd >= 0 && (errno = pthread_create(&writer->thread, NULL, run, writer)) == 0)
        return writer;
    error_set(err, ERR_REFUSED, "cannot start writing the store: %s", strerror(errno));
    store_writer_free(writer);
    return NULL;
}

static void await_job(struct store_writer *writer)
{
    while (writer->in_flight) {
        poll(&(struct pollfd){.fd = writer->fd, .events = POLLIN}, 1, -1);
        store_writer_collect(writer, clock_now());
    }
}

void store_writer_stop(struct store_writer *writer)
{
    if (!writer)
        return;
    await_job(writer);
    /* The first job may find the store gone, or leave a grant to undo. */
    for (int job = 0; job < 2; job++) {
        writer->check_at = 0;
        store_writer_write(writer, true, clock_now());
        await_job(writer);
    }
    writer->stop = true;
    sem_post(&writer->work);
    pthread_join(writer->thread, NULL);
    store_writer_free(writer);
}

int store_writer_fd(const struct store_writer *writer)
{
    return writer->fd;
}

void store_writer_write(struct store_writer *writer, bool awaited, mono_ns now)
{
    if (writer->in_flight || (!awaited && now < writer->retry_at))
        return;
    writer->batch = core_start_writes(writer->core);
    if (!writer->batch && now < writer->check_at)
        return;
    writer->check_at = now + CHECK_STEP;
    writer->mark = core_store_mark(writer->core, now);
    writer->in_flight = true;
    sem_post(&writer->work);
}

uint64_t store_writer_collect(struct store_writer *writer, mono_ns now)
{
    eventfd_read(writer->fd, &(eventfd_t){0});
    if (!atomic_exchange(&writer->finished, false))
        return 0;

    struct core *core = writer->core;
    writer->in_flight = false;
    if (writer->lost) {
        log_warning("the store in %s has been removed or replaced, and is written anew",
                    writer->folder);
        core_rewrite_store(core, now);
        writer->whole = true;
    }
    if (writer->lost || !writer->batch)
        return 0;
    const char *failure = writer->outcome.code ? writer->outcome.message : NULL;
    if (failure && !writer->failing)
        log_warning("the store cannot be written, so it takes nothing new: %s", failure);
    else if (!failure && writer->failing)
        log_info("the store can be written again");
    writer->failing = failure;
    writer->retry_at = failure ? now + RETRY_AFTER : now;
    writer->whole = writer->whole && failure;
    return core_finish_writes(core, failure, now);
}
