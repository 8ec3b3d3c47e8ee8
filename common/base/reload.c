#include "base/reload.h"

#include "base/random.h"
#include "base/units.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define PATIENCE_S 60 /* systemd waits for 90. */
#define TAKEN "ok"

/* Returns -1 on failure. */
static int open_socket(int asker, bool listening)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "gpuroll-reload-%x",
                          (unsigned)asker);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    if (fd < 0 ||
        (listening ? bind(fd, (struct sockaddr *)&address, size) == 0 && listen(fd, SOMAXCONN) == 0
                   : connect(fd, (struct sockaddr *)&address, size) == 0))
        return fd;
    close(fd);
    return -1;
}

void reload_answer(int asker, const struct error *refusal)
{
    int fd = open_socket(asker, false);
    if (fd < 0)
        return;
    const char *verdict = refusal ? refusal->message : TAKEN;
    send(fd, verdict, strlen(verdict), MSG_NOSIGNAL);
    close(fd);
}

static bool wait_readable(int fd, mono_ns deadline)
{
    mono_ns now = clock_now();
    return now < deadline &&
           poll(&(struct pollfd){fd, POLLIN, 0}, 1, clock_timeout_ms(now, deadline)) > 0;
}

/* Anyone can connect to an abstract socket, so only the daemon's process is believed. */
static bool comes_from(int fd, pid_t daemon)
{
    struct ucred peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
           peer.pid == daemon;
}

static bool await_verdict(int listener, pid_t daemon, struct error *err)
{
    char verdict[sizeof(err->message)] = "";
    mono_ns deadline = clock_now() + PATIENCE_S * SECOND;
    while (!verdict[0] && wait_readable(listener, deadline)) {
        int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (fd < 0)
            continue;
        if (comes_from(fd, daemon) && wait_readable(fd, deadline))
            recv(fd, verdict, sizeof(verdict) - 1, 0);
        close(fd);
    }
    if (!verdict[0])
        return FAIL(err, ERR_TIMEOUT, "process %d has not said within %ds whether it reloaded",
                    daemon, PATIENCE_S);
    return text_equal(verdict, TAKEN) ||
           FAIL(err, ERR_INVALID, "the daemon keeps its old settings: %s", verdict);
}

bool reload_request(const struct flags *flags, struct error *err)
{
    uint64_t daemon = 0;
    if (flags->words.count != 2 || flags->names.count)
        return FAIL(err, ERR_INVALID, "usage: %s reload PID", program_invocation_short_name);
    if (!parse_count(flags->words.items[1], 1, INT_MAX, &daemon, err))
        return FAIL_WITHIN(err, "PID");
    int asker = (int)random_id();
    int listener = open_socket(asker, true);
    bool reloaded =
        listener >= 0 && sigqueue((pid_t)daemon, SIGHUP, (union sigval){.sival_int = asker}) == 0
            ? await_verdict(listener, (pid_t)daemon, err)
            : FAIL(err, ERR_REFUSED, "cannot ask process %d to reload: %s", (pid_t)daemon,
                   strerror(errno));
    if (listener >= 0)
        close(listener);
    return reloaded;
}
