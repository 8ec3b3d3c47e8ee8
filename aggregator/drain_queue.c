#include "drain_queue.h"

#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

_Static_assert(sizeof(struct drain_action) <= PIPE_BUF, "an action goes through a pipe whole");

struct drain_queue {
    struct drain_words words;
    int actions[2], failures[2];
    _Atomic(mono_ns) acts_until;
};

struct drain_queue *drain_queue_new(bool cordon, struct error *err)
{
    struct drain_queue *queue = xcalloc(1, sizeof(*queue));
    *queue =
        (struct drain_queue){drain_words_of(cordon), .actions = {-1, -1}, .failures = {-1, -1}};
    if (pipe2(queue->actions, O_CLOEXEC | O_NONBLOCK) == 0 &&
        pipe2(queue->failures, O_CLOEXEC | O_NONBLOCK) == 0)
        return queue;
    error_set(err, ERR_REFUSED, "cannot make a pipe: %s", strerror(errno));
    drain_queue_free(queue);
    return NULL;
}

void drain_queue_free(struct drain_queue *queue)
{
    for (size_t i = 0; queue && i < 2; i++) {
        close(queue->actions[i]);
        close(queue->failures[i]);
    }
    free(queue);
}

void drain_queue_put(struct drain_queue *queue, const struct drain_action *action)
{
    if (write(queue->actions[1], action, sizeof(*action)) < 0)
        log_warning("too many %ss are waiting; %s is put off", queue->words.drain, action->node);
}

bool drain_queue_take_failure(struct drain_queue *queue, struct drain_action *out)
{
    return read(queue->failures[0], out, sizeof(*out)) == sizeof(*out);
}

void drain_queue_allow_until(struct drain_queue *queue, mono_ns until)
{
    queue->acts_until = until;
}

int drain_queue_fd(const struct drain_queue *queue)
{
    return queue->actions[0];
}

bool drain_queue_take(struct drain_queue *queue, struct drain_action *out)
{
    return read(queue->actions[0], out, sizeof(*out)) == sizeof(*out);
}

bool drain_queue_may_act(const struct drain_queue *queue, struct error *err)
{
    return clock_now() < queue->acts_until ||
           FAIL(err, ERR_REFUSED, "this aggregator no longer leads");
}

void drain_queue_finish(struct drain_queue *queue, struct drain_action action,
                        const struct error *failure)
{
    const struct drain_words *words = &queue->words;
    if (!failure) {
        log_info("%s %s: %s", action.drain ? words->drained : words->resumed, action.node,
                 action.reason);
        return;
    }
    log_warning("did not %s %s: %s", action.drain ? words->drain : words->resume, action.node,
                failure->message);
    snprintf(action.reason, sizeof(action.reason), "%.250s", failure->message);
    if (write(queue->failures[1], &action, sizeof(action)) < 0)
        log_warning("too many actions have failed at once for each to be a finding");
}
