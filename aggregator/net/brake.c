#include "net/brake.h"

#include "base/condition.h"
#include "wire/address.h"
#include "wire/socket.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#define REPORT_THREAD "ZMQbg/IO/0"
_Static_assert(SERVICE_REPORTS == 0, "the thread's name ends in its service");

/* These outlive the server, as libzmq's threads do. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released;
static bool applied;        /* Only the loop's thread changes it. */
static atomic_bool pending; /* The I/O thread has yet to finish with the last message. */
static _Atomic mono_ns rest_until;

__attribute__((constructor)) static void init_condition(void)
{
    condition_init(&released);
}

static void wait_for_release(void *data, void *hint)
{
    (void)data;
    (void)hint;
    struct timespec deadline = condition_deadline(SECOND);
    pthread_mutex_lock(&lock);
    while (applied && pthread_cond_timedwait(&released, &lock, &deadline) == 0)
        continue;
    pthread_mutex_unlock(&lock);
    pending = false;
}

static void set_applied(bool value)
{
    pthread_mutex_lock(&lock);
    applied = value;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&released);
}

/* The only callback that libzmq has on an I/O thread is the function that frees a message. So this
 * queues one for a peer that cannot exist, and closes the socket, which has the thread free it. */
void brake_apply(void)
{
    static char byte;
    /* Unlike czmq's, this call does not abort when descriptors have run out. */
    void *socket = applied || pending ? NULL : zmq_socket(zsys_init(), ZMQ_PUSH);
    if (!socket)
        return;
    zmq_setsockopt(socket, ZMQ_AFFINITY, &(uint64_t){1 << SERVICE_REPORTS}, sizeof(uint64_t));
    zmq_setsockopt(socket, ZMQ_LINGER, &(int){0}, sizeof(int));
    zmq_msg_t message;
    if (zmq_connect(socket, "ipc:///dev/null/none") == 0 &&
        zmq_msg_init_data(&message, &byte, 1, wait_for_release, NULL) == 0) {
        pending = true;
        bool queued = zmq_msg_send(&message, socket, ZMQ_DONTWAIT) >= 0;
        zmq_msg_close(&message);
        set_applied(queued);
    }
    zmq_close(socket);
}

void brake_release(void)
{
    if (applied)
        set_applied(false);
}

void brake_rest_until(mono_ns until)
{
    rest_until = until;
}

static bool is_report_thread(void)
{
    static _Thread_local char name[16];
    if (!name[0])
        prctl(PR_GET_NAME, name);
    return strcmp(name, REPORT_THREAD) == 0;
}

/* This takes the place of libc's function in the whole process. Applying the brake for each tick
 * would cost a new socket each time, which is most of what resting saves. */
int epoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
    mono_ns until = rest_until;
    if (is_report_thread() && clock_now() < until) {
        int ready = epoll_pwait(epfd, events, maxevents, 0, NULL);
        if (ready)
            return ready;
        clock_sleep_until(until);
    }
    return epoll_pwait(epfd, events, maxevents, timeout, NULL);
}
