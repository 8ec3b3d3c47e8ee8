#include "http/bridge.h"

#include "core/query.h"
#include "wire/decode.h"
#include "wire/fields.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <utlist.h>

#define PATIENCE_S 5

/* It lives on the stack of the thread that asks. */
struct question {
    struct arena *arena; /* The loop's to use from when it takes the question until it answers. */
    struct bytes request, reply;
    bool taken, answered;
    struct question *prev, *next;
};

struct bridge {
    int fd; /* Counts the questions, and may count some that were given up. */
    struct arena *scratch;

    pthread_mutex_t lock; /* Never held while a question is being answered. */
    pthread_cond_t changed;
    struct question *waiting;
    bool closed;
};

struct bridge *bridge_new(struct error *err)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
    if (fd < 0) {
        error_set(err, ERR_REFUSED, "%s", strerror(errno));
        return NULL;
    }
    struct bridge *bridge = xcalloc(1, sizeof(*bridge));
    bridge->fd = fd;
    bridge->scratch = arena_new();
    pthread_mutex_init(&bridge->lock, NULL);
    pthread_cond_init(&bridge->changed, NULL);
    return bridge;
}

void bridge_free(struct bridge *bridge)
{
    if (!bridge)
        return;
    pthread_cond_destroy(&bridge->changed);
    pthread_mutex_destroy(&bridge->lock);
    arena_free(bridge->scratch);
    close(bridge->fd);
    free(bridge);
}

int bridge_fd(const struct bridge *bridge)
{
    return bridge->fd;
}

static void raise_flag(struct bridge *bridge, bool *flag)
{
    pthread_mutex_lock(&bridge->lock);
    *flag = true;
    pthread_mutex_unlock(&bridge->lock);
    pthread_cond_broadcast(&bridge->changed);
}

void bridge_answer(struct bridge *bridge, struct core *core)
{
    eventfd_read(bridge->fd, &(eventfd_t){0});
    pthread_mutex_lock(&bridge->lock);
    struct question *question = bridge->waiting;
    if (question) {
        DL_DELETE(bridge->waiting, question);
        question->taken = true;
    }
    pthread_mutex_unlock(&bridge->lock);
    if (!question)
        return;

    static const struct peer reader = {.role = ROLE_READER};
    arena_reset(bridge->scratch);
    struct hold hold; /* Only a write is held back, and none comes this way. */
    const Pb__Reply *reply =
        query_answer(core, bridge->scratch, question->request, &reader, clock_now(), &hold);
    question->reply = message_pack(question->arena, &reply->base);
    raise_flag(bridge, &question->answered);
}

void bridge_close(struct bridge *bridge)
{
    raise_flag(bridge, &bridge->closed);
}

static void await_answer(struct bridge *bridge, struct question *question)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += PATIENCE_S;

    pthread_mutex_lock(&bridge->lock);
    DL_APPEND(bridge->waiting, question);
    eventfd_write(bridge->fd, 1);
    for (int late = 0; !question->taken && !bridge->closed && !late;)
        late = pthread_cond_clockwait(&bridge->changed, &bridge->lock, CLOCK_MONOTONIC, &deadline);
    if (!question->taken)
        DL_DELETE(bridge->waiting, question);
    while (question->taken && !question->answered)
        pthread_cond_wait(&bridge->changed, &bridge->lock);
    pthread_mutex_unlock(&bridge->lock);
}

const Pb__Reply *bridge_ask(struct bridge *bridge, struct arena *arena, const Pb__Request *request,
                            struct error *err)
{
    struct question question = {arena, .request = message_pack(arena, &request->base)};
    await_answer(bridge, &question);
    if (!question.answered) {
        error_set(err, ERR_TIMEOUT, "the aggregator is stopping, or its loop does not answer");
        return NULL;
    }
    const Pb__Reply *reply = message_reopen(arena, &pb__reply__descriptor, question.reply);
    if (reply->answer_case != PB__REPLY__ANSWER_ERROR)
        return reply;
    error_from_message(reply->error, err);
    return NULL;
}

const Pb__Reply *bridge_ask_plain(struct bridge *bridge, struct arena *arena, const char *query,
                                  struct error *err)
{
    Pb__Request *request = PB_NEW(arena, request);
    return message_set(arena, &request->base, query, NULL, err)
               ? bridge_ask(bridge, arena, request, err)
               : NULL;
}
