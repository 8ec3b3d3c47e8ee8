#include "base/daemon.h"

#include "base/log.h"
#include "base/reload.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define STOP_DEADLINE_S 10

static struct signalfd_siginfo last_hangup;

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

static void abandon_stop(int signal_number)
{
    (void)signal_number;
    static const char message[] =
        ": did not finish stopping in time; its last writes may be lost\n";
    const char *name = program_invocation_short_name;
    (void)!write(STDERR_FILENO, name, strlen(name));
    (void)!write(STDERR_FILENO, message, sizeof(message) - 1);
    _exit(EXIT_NO_ANSWER);
}

enum daemon_signal daemon_read_signal(int fd)
{
    struct signalfd_siginfo info;
    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return DAEMON_NO_SIGNAL;
    if (info.ssi_signo == SIGHUP) {
        last_hangup = info;
        return DAEMON_RELOAD;
    }

    signal(SIGALRM, abandon_stop);
    alarm(STOP_DEADLINE_S);
    return DAEMON_STOP;
}

void daemon_log_reload(bool reloaded, const struct error *err)
{
    if (reloaded)
        log_info("reloaded the settings");
    else
        log_warning("%s; keeping the old settings", err->message);
    if (last_hangup.ssi_code == SI_QUEUE)
        reload_answer(last_hangup.ssi_int, reloaded ? NULL : err);
}

uint64_t daemon_raise_descriptor_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}
