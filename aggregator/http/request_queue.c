#include "http/request_queue.h"

#include "base/condition.h"
#include "core/core.h"
#include "wire/decode.h"
#include "wire/fields.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#define PATIENCE_S 5
#define ASK_AGAIN_US 20000

/* It lives on the stack of the thread that asks. */
struct question {
    struct arena *arena; /* The loop's to use from when it takes the question until it answers. */
    struct bytes request, reply;
    bool show_names, taken, answered, provisional;
    uint64_t held_for;
    struct question *prev, *next;
};

struct request_queue {
    int fd; /* Counts the questions, and may count some that were given up. */
    struct arena *scratch;
    struct question *held; /* They wait for the history. Only the loop touches this list. */

    pthread_mutex_t lock; /* Never held while a question is being answered. */
    pthread_cond_t changed;
    struct question *waiting;
    bool closed;
};

struct request_queue *request_queue_new(struct error *err)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
    if (fd < 0) {
        error_set(err, ERR_REFUSED, "%s", strerror(errno));
        return NULL;
    }
    struct request_queue *queue = xcalloc(1, sizeof(*queue));
    queue->fd = fd;
    queue->scratch = arena_new();
    pthread_mutex_init(&queue->lock, NULL);
    condition_init(&queue->changed);
    return queue;
}

void request_queue_free(struct request_queue *queue)
{
    if (!queue)
        return;
    pthread_cond_destroy(&queue->changed);
    pthread_mutex_destroy(&queue->lock);
    arena_free(queue->scratch);
    close(queue->fd);
    free(queue);
}

int request_queue_fd(const struct request_queue *queue)
{
    return queue->fd;
}

static void raise_flag(struct request_queue *queue, bool *flag)
{
    pthread_mutex_lock(&queue->lock);
    *flag = true;
    pthread_mutex_unlock(&queue->lock);
    pthread_cond_broadcast(&queue->changed);
}

void request_queue_answer(struct request_queue *queue, struct core *core)
{
    eventfd_read(queue->fd, &(eventfd_t){0});
    pthread_mutex_lock(&queue->lock);
    struct question *question = queue->waiting;
    if (question) {
        DL_DELETE(queue->waiting, question);
        question->taken = true;
    }
    pthread_mutex_unlock(&queue->lock);
    if (!question)
        return;

    /* Only queries that read come here, and hide_names does not apply to a controller. */
    static const struct peer with_names = {.role = ROLE_CONTROLLER},
                             without_names = {.role = ROLE_READER, .sees_no_names = true};
    arena_reset(queue->scratch);
    struct answer answer =
        core_answer(core, queue->scratch, question->request,
                    question->show_names ? &with_names : &without_names, clock_now());
    question->held_for = answer.held_for;
    if (answer.held_for) {
        DL_APPEND(queue->held, question);
        return;
    }
    question->provisional = answer.provisional;
    question->reply = message_pack(question->arena, &answer.reply->base);
    raise_flag(queue, &question->answered);
}

void request_queue_send_held(struct request_queue *queue, uint64_t held_for, struct bytes reply)
{
    struct question *question;
    DL_SEARCH_SCALAR(queue->held, question, held_for, held_for);
    if (!question)
        return;
    DL_DELETE(queue->held, question);
    question->provisional = false;
    question->reply =
        (struct bytes){arena_copy(question->arena, reply.data, reply.size), reply.size};
    raise_flag(queue, &question->answered);
}

void request_queue_close(struct request_queue *queue)
{
    AUTO(arena) arena = arena_new();
    const Pb__Reply *stopping =
        answer_error(arena, &(struct error){ERR_REFUSED, "the aggregator is stopping"});
    while (queue->held)
        request_queue_send_held(queue, queue->held->held_for, message_pack(arena, &stopping->base));
    raise_flag(queue, &queue->closed);
}

static void await_answer(struct request_queue *queue, struct question *question)
{
    struct timespec deadline = condition_deadline(PATIENCE_S * SECOND);

    pthread_mutex_lock(&queue->lock);
    DL_APPEND(queue->waiting, question);
    eventfd_write(queue->fd, 1);
    for (int late = 0; !question->taken && !queue->closed && !late;)
        late = pthread_cond_timedwait(&queue->changed, &queue->lock, &deadline);
    if (!question->taken)
        DL_DELETE(queue->waiting, question);
    while (question->taken && !question->answered)
        pthread_cond_wait(&queue->changed, &queue->lock);
    pthread_mutex_unlock(&queue->lock);
}

const Pb__Reply *request_queue_ask(struct request_queue *queue, struct arena *arena,
                                   const Pb__Request *request, bool show_names, struct error *err)
{
    struct question question = {arena, .request = message_pack(arena, &request->base),
                                .show_names = show_names};
    await_answer(queue, &question);
    while (question.answered && question.provisional) {
        usleep(ASK_AGAIN_US);
        question.taken = question.answered = false;
        await_answer(queue, &question);
    }
    if (!question.answered) {
        error_set(err, ERR_TIMEOUT, "the aggregator is stopping, or its loop does not answer");
        return NULL;
    }
    const Pb__Reply *reply = message_unpack(arena, &pb__reply__descriptor, question.reply);
    if (!reply) {
        error_set(err, ERR_REFUSED, "the answer holds a part of a report that cannot be read");
        return NULL;
    }
    if (reply->answer_case != PB__REPLY__ANSWER_ERROR)
        return reply;
    error_from_message(reply->error, err);
    return NULL;
}

const Pb__Reply *request_queue_ask_plain(struct request_queue *queue, struct arena *arena,
                                         const char *query, struct error *err)
{
    Pb__Request *request = PB_NEW(arena, request);
    return message_set(arena, &request->base, query, NULL, err)
               ? request_queue_ask(queue, arena, request, false, err)
               : NULL;
}
