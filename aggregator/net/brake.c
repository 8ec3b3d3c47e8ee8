#include "net/brake.h"

#include "wire/address.h"
#include "wire/socket.h"

#include <pthread.h>

/* These outlive the server, as libzmq's threads do. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static bool applied; /* Only the loop's thread changes it. */

static void wait_for_release(void *data, void *hint)
{
    (void)data;
    (void)hint;
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec++;
    pthread_mutex_lock(&lock);
    while (applied && pthread_cond_clockwait(&released, &lock, CLOCK_MONOTONIC, &deadline) == 0)
        continue;
    pthread_mutex_unlock(&lock);
}

static void set_applied(bool value)
{
    pthread_mutex_lock(&lock);
    applied = value;
    pthread_mutex_unlock(&lock);
    pthread_cond_signal(&released);
}

/* The only code of ours that an I/O thread runs is the function that frees a message. So this
 * queues one for a peer that cannot exist, and closes the socket, which has the thread free it. */
void brake_apply(void)
{
    static char byte;
    zsock_t *socket = applied ? NULL : zsock_new(ZMQ_PUSH);
    if (!socket)
        return;
    zsock_set_affinity(socket, 1 << SERVICE_REPORTS);
    zsock_set_linger(socket, 0);
    zmq_msg_t message;
    if (zmq_connect(zsock_resolve(socket), "ipc:///dev/null/none") == 0 &&
        zmq_msg_init_data(&message, &byte, 1, wait_for_release, NULL) == 0) {
        bool queued = zmq_msg_send(&message, zsock_resolve(socket), ZMQ_DONTWAIT) >= 0;
        zmq_msg_close(&message);
        set_applied(queued);
    }
    zsock_destroy(&socket);
}

void brake_release(void)
{
    if (applied)
        set_applied(false);
}
