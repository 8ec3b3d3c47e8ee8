#include "history/history.h"

#include "base/condition.h"
#include "base/log.h"
#include "base/text.h"
#include "history/calendar.h"
#include "history/reader.h"
#include "history/writer.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utlist.h>

#define MAX_WAITING_BYTES (128 * MIB)
#define TIDY_STEP_S 2
#define DAMAGE_SHOWN_FOR DAY
#define COSTLY_NICENESS 10 /* On a busy machine, the loop goes first. */

struct lane {
    struct history *history;
    pthread_cond_t has_work;
    struct history_question *waiting;
    uint64_t turn; /* That of the last question taken. */
};

struct history {
    struct core *core;
    struct history_options options;
    struct history_writer *writer;
    int fd;
    pthread_t threads[3];
    size_t n_threads;
    struct history_health logged;

    pthread_mutex_t lock; /* For all below. */
    pthread_cond_t has_batch;
    struct history_batch *batches;
    size_t waiting_bytes;
    struct lane quick, costly;
    struct history_health health;
    struct error read_damage;
    mono_ns read_damage_at;
    bool dropping, stop;
};

static void finish(struct history *history, struct history_question *question)
{
    question->done = true;
    eventfd_write(history->fd, 1);
}

/* A question goes after its caller's others, and before any that is further back in its own
 * caller's line. */
static void queue_question(struct history *history, struct history_question *question)
{
    struct lane *lane = question->request->query_case == PB__REQUEST__QUERY_JOB ? &history->quick
                                                                                : &history->costly;
    question->turn = lane->turn;
    for (const struct history_question *other = lane->waiting; other; other = other->next)
        if (other->asker == question->asker && other->turn >= question->turn)
            question->turn = other->turn + 1;
    struct history_question **place = &lane->waiting;
    while (*place && (*place)->turn <= question->turn)
        place = &(*place)->next;
    question->next = *place;
    *place = question;
    pthread_cond_signal(&lane->has_work);
}

static void *answer_questions(void *context)
{
    struct lane *lane = context;
    struct history *history = lane->history;
    if (lane == &history->costly)
        setpriority(PRIO_PROCESS, (id_t)syscall(SYS_gettid), COSTLY_NICENESS);
    pthread_mutex_lock(&history->lock);
    while (!history->stop) {
        struct history_question *question = lane->waiting;
        if (!question) {
            pthread_cond_wait(&lane->has_work, &history->lock);
            continue;
        }
        lane->waiting = question->next;
        lane->turn = question->turn;
        pthread_mutex_unlock(&history->lock);
        struct error damage = {ERR_NONE};
        if (!question->abandoned)
            history_read(history_writer_folder(history->writer), history->options.step, question,
                         &damage);
        pthread_mutex_lock(&history->lock);
        if (damage.code) {
            history->read_damage = damage;
            history->read_damage_at = clock_now();
        }
        finish(history, question);
    }
    pthread_mutex_unlock(&history->lock);
    return NULL;
}

static void pass_on(struct history *history, struct history_batch *batch)
{
    for (size_t i = 0; i < batch->n_questions; i++)
        queue_question(history, batch->questions[i]);
    arena_free(batch->arena);
}

static void *write_batches(void *context)
{
    struct history *history = context;
    struct timespec tidy_at = {0}, now;
    pthread_mutex_lock(&history->lock);
    while (history->batches || !history->stop) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        struct history_batch *batch = history->batches;
        bool tidies = now.tv_sec >= tidy_at.tv_sec && !history->stop;
        if (!batch && !tidies) {
            pthread_cond_timedwait(&history->has_batch, &history->lock, &tidy_at);
            continue;
        }
        history->batches = batch ? batch->next : NULL;
        pthread_mutex_unlock(&history->lock);
        if (tidies && !history_writer_tidy(history->writer, calendar_now()))
            tidy_at.tv_sec = now.tv_sec + TIDY_STEP_S;
        if (batch)
            history_writer_store(history->writer, batch);
        pthread_mutex_lock(&history->lock);
        history->health = history_writer_health(history->writer);
        if (batch) {
            history->waiting_bytes -= arena_used(batch->arena);
            pass_on(history, batch);
        }
    }
    pthread_mutex_unlock(&history->lock);
    return NULL;
}

struct history *history_start(const char *state_dir, const struct history_options *options,
                              struct core *core, struct error *err)
{
    struct history *history = xcalloc(1, sizeof(*history));
    *history = (struct history){core,
                                *options,
                                history_writer_new(state_dir, options),
                                .fd = -1,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .quick = {history, .has_work = PTHREAD_COND_INITIALIZER},
                                .costly = {history, .has_work = PTHREAD_COND_INITIALIZER}};
    condition_init(&history->has_batch);
    if (!options->enabled)
        return history;
    void *contexts[] = {history, &history->quick, &history->costly};
    history->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    for (size_t i = 0; i < ARRAY_LEN(contexts); i++, history->n_threads++) {
        if (history->fd < 0 ||
            (errno = pthread_create(&history->threads[i], NULL,
                                    i ? answer_questions : write_batches, contexts[i]))) {
            error_set(err, ERR_REFUSED, "cannot start the history: %s", strerror(errno));
            history_stop(history);
            return NULL;
        }
    }
    core_start_history(core, options->step, options->simulated_past > 0, calendar_now(),
                       clock_now());
    return history;
}

void history_stop(struct history *history)
{
    if (!history)
        return;
    core_stop_history(history->core, clock_now());
    history_work(history, clock_now());
    pthread_mutex_lock(&history->lock);
    history->stop = true;
    pthread_cond_signal(&history->has_batch);
    pthread_cond_signal(&history->quick.has_work);
    pthread_cond_signal(&history->costly.has_work);
    pthread_mutex_unlock(&history->lock);
    for (size_t i = 0; i < history->n_threads; i++)
        pthread_join(history->threads[i], NULL);
    history_writer_free(history->writer);
    if (history->fd >= 0)
        close(history->fd);
    free(history);
}

int history_fd(const struct history *history)
{
    return history->fd;
}

void history_clear_fd(const struct history *history)
{
    eventfd_read(history->fd, &(eventfd_t){0});
}

void history_tick(struct history *history)
{
    if (!history->options.enabled)
        return;
    pthread_mutex_lock(&history->lock);
    struct history_health health = history->health;
    if (history->read_damage.code && clock_now() - history->read_damage_at < DAMAGE_SHOWN_FOR)
        snprintf(health.damage, sizeof(health.damage), "%.500s", history->read_damage.message);
    if (history->dropping)
        snprintf(health.failure, sizeof(health.failure), HISTORY_TOO_SLOW);
    pthread_mutex_unlock(&history->lock);

    if (*health.failure && !*history->logged.failure)
        log_warning("the history is not recorded: %s", health.failure);
    else if (!*health.failure && *history->logged.failure)
        log_info("the history is recorded again");
    history->logged = health;
    text_clean(health.damage);
    core_tick_history(history->core, &health, calendar_now(), clock_now());
}

void history_work(struct history *history, mono_ns now)
{
    struct history_batch *batch = core_take_history_batch(history->core, now);
    if (!batch)
        return;
    size_t bytes = arena_used(batch->arena);
    pthread_mutex_lock(&history->lock);
    batch->follows_loss = history->dropping;
    history->dropping = history->waiting_bytes > MAX_WAITING_BYTES;
    if (history->dropping) {
        history_batch_note_loss(batch, HISTORY_TOO_SLOW);
        pass_on(history, batch);
    } else {
        history->waiting_bytes += bytes;
        LL_APPEND(history->batches, batch);
        pthread_cond_signal(&history->has_batch);
    }
    pthread_mutex_unlock(&history->lock);
}
