#include "base/daemon.h"

#include "base/log.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

int daemon_open_signals(struct error *err)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0)
        error_set(err, ERR_REFUSED, "cannot watch for signals: %s", strerror(errno));
    return fd;
}

static void exit_now(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_DONE);
}

enum daemon_signal daemon_read_signal(int fd)
{
    struct signalfd_siginfo info;
    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return DAEMON_NO_SIGNAL;
    if (info.ssi_signo == SIGHUP)
        return DAEMON_RELOAD;

    signal(SIGALRM, exit_now);
    alarm(1);
    return DAEMON_STOP;
}

void daemon_log_reload(bool reloaded, const struct error *err)
{
    if (reloaded)
        log_info("reloaded the settings");
    else
        log_warning("%s; keeping the old settings", err->message);
}

uint64_t daemon_raise_descriptor_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}
