#include "agent_ipc/socket.h"

#include "agent_ipc/packet.h"
#include "base/state_dir.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET_NAME "agent.sock"
#define BACKLOG 128
#define REPLY_WAIT (10 * SECOND)
#define TRY_FOR (30 * SECOND) /* A driver can take seconds to tear its GPUs down. */

int agent_socket_open_named(const char *state_dir, const char *name, bool listening)
{
    /* A socket's path is limited to 107 bytes, so reach it through the folder's descriptor. */
    int folder = open(state_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", folder, name);

    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct stat status;
    if (listening && lstat(address.sun_path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(address.sun_path);
    bool done = listening ? bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
                                chmod(address.sun_path, 0666) == 0 && listen(fd, BACKLOG) == 0
                          : connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0;
    int cause = errno;
    close(folder);
    if (!done)
        close(fd);
    errno = cause;
    return done ? fd : -1;
}

int agent_socket_open(const char *state_dir, bool listening)
{
    return agent_socket_open_named(state_dir, SOCKET_NAME, listening);
}

static bool try_call(struct arena *arena, const char *state_dir, const Pb__ControlRequest *request,
                     Pb__ControlReply **out, struct error *err)
{
    int fd = agent_socket_open(state_dir, false);
    if (fd < 0)
        return FAIL(err,
                    errno == ENOENT || errno == ECONNREFUSED ? ERR_ABSENT
                    : errno == EAGAIN                        ? ERR_TIMEOUT
                                                             : ERR_REFUSED,
                    "no agent answers at %s/" SOCKET_NAME ": %s", state_dir, strerror(errno));

    packet_send(fd, &request->base); /* A refusal may be waiting even if this fails. */
    packet_wait(fd, clock_now() + REPLY_WAIT + (request->freq ? FREQ_DEADLINE : 0));
    const Pb__ControlReply *reply = *out =
        packet_receive(fd, arena, &pb__control_reply__descriptor);
    close(fd);
    if (!reply)
        return FAIL(
            err, ERR_REFUSED, "the agent at %s/" SOCKET_NAME " did not answer%s", state_dir,
            request->freq
                ? "; the driver may have hung or crashed, and `gpuroll-agent freq reset` undoes what was done"
                : "");
    return reply->done || FAIL(err,
                               reply->try_again ? ERR_TIMEOUT
                               : reply->invalid ? ERR_INVALID
                                                : ERR_REFUSED,
                               "%s", text_or(reply->refusal, "refused"));
}

static Pb__ControlReply *call(struct arena *arena, const char *state_dir,
                              const Pb__ControlRequest *request, struct error *err)
{
    Pb__ControlReply *reply;
    mono_ns deadline = clock_now() + TRY_FOR;
    while (!try_call(arena, state_dir, request, &reply, err)) {
        if (err->code != ERR_TIMEOUT || clock_now() >= deadline)
            return NULL;
        clock_sleep_until(clock_now() + SECOND / 2);
    }
    return reply;
}

Pb__ControlReply *agent_call(struct arena *arena, const char *state_dir,
                             const Pb__ControlRequest *request, struct error *err)
{
    Pb__ControlReply *reply =
        call(arena, state_dir ? state_dir : state_dir_default(arena), request, err);
    /* If the user runs no agent of their own, try the system's. */
    if (!reply && err->code == ERR_ABSENT && !state_dir)
        return call(arena, SYSTEM_STATE_DIR, request, err);
    return reply;
}

Pb__FreqResult *agent_call_freq(struct arena *arena, const char *state_dir, Pb__FreqOrder *request,
                                struct error *err)
{
    Pb__ControlRequest outer = PB__CONTROL_REQUEST__INIT;
    outer.freq = request;
    const Pb__ControlReply *reply = agent_call(arena, state_dir, &outer, err);
    if (reply && !reply->freq)
        error_set(err, ERR_REFUSED, "the agent's reply lacks the clocks");
    return reply ? reply->freq : NULL;
}

void agent_socket_reply(int fd, Pb__ControlReply *reply, struct error *failure)
{
    PB_SET(reply, done, !failure);
    if (failure) {
        reply->refusal = text_clean(failure->message);
        PB_SET(reply, try_again, failure->code == ERR_TIMEOUT);
        PB_SET(reply, invalid, failure->code == ERR_INVALID);
    }
    packet_send(fd, &reply->base);
}
