#include "cli/supervisor.h"

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/process_tree.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define NEVER INT64_MAX
#define GRACE (5 * SECOND) /* Between SIGTERM and SIGKILL. */
#define TICK (50 * MILLISECOND)
#define FROZEN_AFTER (2 * SECOND) /* Waking this late means that the machine or cgroup slept. */
#define NOTICE_AFTER (300 * MILLISECOND) /* Workers often end just after their parent. */
#define MAX_COMMAND_LINE (64 << 20)

struct supervisor {
    pid_t run, group, command;
    int status;
    mono_ns lease_end, kill_at, notice_at;
    bool paused, ending;
    struct gpu_lock lock;
};

/* glibc 2.28 has no closefrom(). */
static void close_above(int last)
{
    DIR *open_files = opendir("/proc/self/fd");
    if (!open_files)
        return;
    for (const struct dirent *entry; (entry = readdir(open_files));) {
        uint64_t fd;
        if (text_to_u64(entry->d_name, 10, &fd) && (int)fd > last && (int)fd != dirfd(open_files))
            close((int)fd);
    }
    closedir(open_files);
}

void supervisor_become_helper(const char *name, const int *kept, size_t count)
{
    AUTO(arena) arena = arena_new();
    struct error err;
    size_t size;
    prctl(PR_SET_NAME, name);
    if (file_read(arena, "/proc/self/cmdline", MAX_COMMAND_LINE, &size, &err)) {
        static char log_name[] = "gpuroll";
        program_invocation_short_name = log_name;
        memset(program_invocation_name, 0, size);
        snprintf(program_invocation_name, size, "%s", name);
    }

    int last = STDERR_FILENO;
    for (size_t i = 0; i < count; i++)
        last = kept[i] > last ? kept[i] : last;
    for (int fd = 0; fd < last; fd++) {
        bool keep = fd == STDERR_FILENO;
        for (size_t i = 0; i < count; i++)
            keep = keep || kept[i] == fd;
        if (!keep)
            close(fd);
    }
    close_above(last);
}

static void begin_ending(struct supervisor *self, mono_ns kill_at)
{
    if (!self->ending) {
        process_tree_signal(SIGTERM, 0);
        process_tree_signal(SIGCONT, 0);
    }
    self->ending = true;
    self->kill_at = earliest(self->kill_at, kill_at);
}

static void pass_signal(struct supervisor *self, int number, pid_t skipped_group, mono_ns now)
{
    process_tree_signal(number, skipped_group);
    /* A paused command must wake to act on Ctrl-C, but may not go back to work without a claim. */
    if (self->paused && number != SIGUSR1 && number != SIGUSR2) {
        self->kill_at = earliest(self->kill_at, now + GRACE);
        process_tree_signal(SIGCONT, 0);
    }
}

static void obey(struct supervisor *self, struct order order, mono_ns now)
{
    switch (order.kind) {
    case ORDER_LEASE:
        self->lease_end = order.value;
        gpu_lock_wanted(&self->lock); /* Our claim is newer than those requests. */
        if (self->paused && !self->ending && now < self->lease_end && gpu_lock_take(&self->lock)) {
            self->paused = false;
            self->kill_at = NEVER;
            process_tree_signal(SIGCONT, 0);
        }
        break;
    case ORDER_PAUSE:
        self->paused = true;
        break;
    case ORDER_END:
        begin_ending(self, now + GRACE);
        break;
    case ORDER_SIGNAL:
    case ORDER_GROUP_SIGNAL:
        pass_signal(self, (int)order.value, order.kind == ORDER_SIGNAL ? 0 : self->group, now);
        break;
    }
}

/* Returns false once no descendant is left. */
static bool reap(struct supervisor *self, mono_ns now)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (pid != self->command)
            continue;
        self->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        self->command = 0;
        self->notice_at = now + NOTICE_AFTER;
    }
    return pid == 0;
}

/* Does what is due, and returns when to look again. */
static mono_ns act(struct supervisor *self, mono_ns now, bool was_frozen)
{
    if (self->kill_at != NEVER) {
        if (now < self->kill_at)
            return self->kill_at;
        process_tree_signal(SIGKILL, 0);
        return now + TICK;
    }

    /* The command may outlast its lease, because claims do not expire during an outage. But `run`
     * must be awake to find out, and no other `run` may have been granted the GPUs. */
    mono_ns watch_from = self->lease_end - 2 * TICK;
    bool wanted = now >= watch_from && gpu_lock_wanted(&self->lock);
    bool pauses = !self->paused && now >= watch_from &&
                  (wanted || was_frozen || process_is_stopped(self->run));
    self->paused |= pauses;
    /* This is repeated, because `fg` continues the command too. SIGCHLD tells us at once. */
    if (self->paused)
        process_tree_stop();
    if (wanted)
        gpu_lock_drop(&self->lock);
    if (pauses)
        log_warning("the command is paused until its claim is renewed, because %s",
                    wanted ? "another run has been granted its GPUs" : "run was suspended");

    if (now >= self->notice_at) {
        self->notice_at = NEVER;
        log_info("the command has exited; keeping the claim while waiting for the processes that "
                 "it started (%zu left)",
                 process_tree_signal(0, 0));
    }
    return earliest(self->notice_at, self->paused        ? now + SECOND
                                     : now >= watch_from ? now + TICK
                                                         : watch_from);
}

static void supervise(struct supervisor *self, int orders)
{
    sigset_t child_changed;
    sigemptyset(&child_changed);
    sigaddset(&child_changed, SIGCHLD);
    /* Unlike the timeout of poll(), this timer runs while the machine sleeps. */
    int timer = timerfd_create(CLOCK_BOOTTIME, 0);
    int children = signalfd(-1, &child_changed, 0);
    struct pollfd fds[] = {{orders, POLLIN, 0}, {children, POLLIN, 0}, {timer, POLLIN, 0}};

    for (mono_ns now = clock_now(), wake_at = now; reap(self, now);) {
        wake_at = act(self, now, now - wake_at > FROZEN_AFTER);
        struct itimerspec alarm = {.it_value = {wake_at / SECOND, wake_at % SECOND}};
        timerfd_settime(timer, TFD_TIMER_ABSTIME, &alarm, NULL);
        int ready = poll(fds, ARRAY_LEN(fds), -1);
        now = clock_now();

        struct signalfd_siginfo info;
        struct order order;
        if (ready <= 0 || (fds[1].revents && read(children, &info, sizeof(info)) < 0) ||
            !fds[0].revents)
            continue;
        if (read(orders, &order, sizeof(order)) == sizeof(order)) {
            obey(self, order, now);
        } else {
            /* `run` has been killed, so the claim will expire. */
            begin_ending(self, earliest(now + GRACE, self->lease_end - 2 * TICK));
            fds[0].fd = -1;
        }
    }
}

void supervisor_main(int orders, pid_t run, struct gpu_lock lock,
                     pid_t (*start_command)(char *const *argv), char *const *argv)
{
    struct supervisor self = {run, getpgrp(), .kill_at = NEVER, .notice_at = NEVER, .lock = lock};
    struct order first;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (read(orders, &first, sizeof(first)) != sizeof(first) ||
        (self.command = start_command(argv)) < 0)
        _exit(EXIT_NO_ANSWER);
    self.lease_end = first.value;
    setsid();
    struct arena *arena = arena_new();
    int *kept = NULL;
    size_t count = 0;
    ARENA_APPEND(arena, kept, count, orders);
    for (size_t i = 0; i < lock.names.count; i++)
        ARENA_APPEND(arena, kept, count, lock.fds[i]);
    supervisor_become_helper("run-supervisor", kept, count);
    supervise(&self, orders);
    _exit(self.status);
}
