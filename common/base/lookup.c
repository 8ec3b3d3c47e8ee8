#include "base/lookup.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct lookup {
    lookup_function *function;
    char *key, *answer;
    pthread_t thread;
    int fd; /* Becomes readable when the thread has ended. -1 if there is no thread. */
    atomic_bool ended;
    atomic_bool left; /* The thread or the owner is done with it. The other one frees it. */
};

static void destroy(struct lookup *lookup)
{
    if (lookup->fd >= 0)
        close(lookup->fd);
    free(lookup->key);
    free(lookup->answer);
    free(lookup);
}

static void *run(void *context)
{
    struct lookup *lookup = context;
    lookup->answer = lookup->function(lookup->key);
    lookup->ended = true;
    eventfd_write(lookup->fd, 1);
    if (atomic_exchange(&lookup->left, true))
        destroy(lookup);
    return NULL;
}

struct lookup *lookup_start(lookup_function *function, const char *key)
{
    struct lookup *lookup = xcalloc(1, sizeof(*lookup));
    lookup->function = function;
    lookup->key = xstrdup(key);
    lookup->fd = eventfd(0, EFD_CLOEXEC);

    /* The thread must receive none of the program's signals. */
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    if (lookup->fd >= 0 && pthread_create(&lookup->thread, NULL, run, lookup) != 0) {
        close(lookup->fd);
        lookup->fd = -1;
    }
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (lookup->fd < 0)
        lookup->ended = true;
    return lookup;
}

void lookup_free(struct lookup *lookup)
{
    if (!lookup)
        return;
    if (!lookup->ended)
        pthread_detach(lookup->thread);
    else if (lookup->fd >= 0)
        pthread_join(lookup->thread, NULL);
    if (lookup->fd < 0 || atomic_exchange(&lookup->left, true))
        destroy(lookup);
}

bool lookup_wait(struct lookup *lookup, mono_ns deadline)
{
    for (mono_ns now; !lookup->ended && (now = clock_now()) < deadline;)
        poll(&(struct pollfd){.fd = lookup->fd, .events = POLLIN}, 1,
             clock_timeout_ms(now, deadline));
    return lookup->ended;
}

const char *lookup_answer(const struct lookup *lookup)
{
    return lookup->ended ? lookup->answer : NULL;
}
