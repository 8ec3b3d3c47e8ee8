#include "control.h"

#include "base/file.h"
#include "base/text.h"
#include "packet.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_NAME "agent.sock"
#define REQUEST_WAIT (200 * MILLISECOND)
#define REPLY_WAIT (10 * SECOND)
#define TRY_FOR (30 * SECOND) /* A driver can take seconds to tear its GPUs down. */

/* A socket that is bound or connected, or -1 with errno. It goes through the folder's descriptor,
 * because a socket's own path may have only 107 bytes. */
static int open_socket(const char *state_dir, bool listening)
{
    int folder = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" SOCKET_NAME, folder);

    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct stat status;
    if (listening && lstat(address.sun_path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(address.sun_path);
    bool done = listening ? bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
                                chmod(address.sun_path, 0666) == 0 && listen(fd, 8) == 0
                          : connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0;
    int cause = errno;
    close(folder);
    if (!done)
        close(fd);
    errno = cause;
    return done ? fd : -1;
}

int control_listen(const char *state_dir, struct error *err)
{
    int other = open_socket(state_dir, false);
    if (other >= 0) {
        close(other);
        error_set(err, ERR_REFUSED, "another agent uses %s; give this one its own --state-dir",
                  state_dir);
        return -1;
    }
    int fd = make_folders(state_dir) ? open_socket(state_dir, true) : -1;
    if (fd < 0)
        error_set(err, ERR_REFUSED, "cannot listen in %s: %s", state_dir, strerror(errno));
    return fd;
}

static bool is_trusted(int fd)
{
    struct ucred caller;
    socklen_t size = sizeof(caller);
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &size) == 0 &&
           (caller.uid == 0 || caller.uid == geteuid());
}

void control_serve(int listener, control_handler *handle, void *context)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return;

    AUTO(arena) arena = arena_new();
    Pb__ControlReply *reply = PB_NEW(arena, control_reply);
    struct error err = {ERR_REFUSED, "only root and the agent's own user may do that"};
    /* Others are not waited for, so that they cannot hold up the reports. */
    bool trusted = is_trusted(fd);
    if (trusted)
        packet_wait(fd, clock_now() + REQUEST_WAIT);
    const Pb__ControlRequest *request = packet_receive(fd, arena, &pb__control_request__descriptor);
    if (trusted && !request)
        error_set(&err, ERR_REFUSED, "no valid request came");
    PB_SET(reply, done, trusted && request && handle(context, request, &err));
    reply->refusal = reply->done ? NULL : err.message;
    PB_SET(reply, try_again, !reply->done && err.code == ERR_TIMEOUT);
    packet_send(fd, &reply->base);
    close(fd);
}

static bool call_once(const char *state_dir, const Pb__ControlRequest *request, struct error *err)
{
    int fd = open_socket(state_dir, false);
    if (fd < 0)
        return FAIL(err, errno == ENOENT || errno == ECONNREFUSED ? ERR_ABSENT : ERR_REFUSED,
                    "no agent answers at %s/" SOCKET_NAME ": %s", state_dir, strerror(errno));

    AUTO(arena) arena = arena_new();
    packet_send(fd, &request->base); /* A refusal may be waiting even if this fails. */
    packet_wait(fd, clock_now() + REPLY_WAIT);
    const Pb__ControlReply *reply = packet_receive(fd, arena, &pb__control_reply__descriptor);
    close(fd);
    if (!reply)
        return FAIL(err, ERR_REFUSED, "the agent at %s/" SOCKET_NAME " did not answer", state_dir);
    return reply->done || FAIL(err, reply->try_again ? ERR_TIMEOUT : ERR_REFUSED, "%s",
                               text_or(reply->refusal, "refused"));
}

bool control_call(const char *state_dir, const Pb__ControlRequest *request, struct error *err)
{
    mono_ns deadline = clock_now() + TRY_FOR;
    while (!call_once(state_dir, request, err)) {
        if (err->code != ERR_TIMEOUT || clock_now() >= deadline)
            return false;
        clock_sleep_until(clock_now() + SECOND / 2);
    }
    return true;
}
