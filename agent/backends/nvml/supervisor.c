#include "backends/nvml/supervisor.h"

#include "backends/nvml/helper.h"
#include "local/packet.h"

#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_WAIT (250 * MILLISECOND)      /* For an answer, within one sample. */
#define SHORTEST_DEADLINE (500 * MILLISECOND) /* However short the interval. */

#define STOP_WAIT (300 * MILLISECOND) /* For each of asking and killing. */

enum {
    MAX_DOUBLINGS = 4,
    /* A driver that hangs on every few calls must not look well in between. */
    ANSWERS_TO_RECOVER = 3,
};

struct supervisor {
    pid_t pid; /* 0 if there is no helper, not even a killed one that has yet to die. */
    int fd;    /* -1 unless the helper is in service. */
    bool waiting, has_answered;
    mono_ns asked_at, next_start_at;
    unsigned failures, good_answers; /* In a row. */
    enum driver_state state;
    const char *trouble;
};

struct supervisor *supervisor_new(void)
{
    struct supervisor *supervisor = xcalloc(1, sizeof(*supervisor));
    supervisor->fd = -1;
    return supervisor;
}

static bool reap(struct supervisor *supervisor, mono_ns deadline)
{
    while (supervisor->pid && waitpid(supervisor->pid, NULL, WNOHANG) == 0) {
        if (clock_now() >= deadline)
            return false;
        clock_sleep_until(clock_now() + 2 * MILLISECOND);
    }
    supervisor->pid = 0;
    return true;
}

static void hang_up(struct supervisor *supervisor)
{
    if (supervisor->fd >= 0)
        close(supervisor->fd);
    supervisor->fd = -1;
    supervisor->waiting = false;
}

bool supervisor_stop(struct supervisor *supervisor, bool afresh)
{
    hang_up(supervisor);
    if (!reap(supervisor, clock_now() + STOP_WAIT))
        kill(supervisor->pid, SIGKILL);
    bool gone = reap(supervisor, clock_now() + STOP_WAIT);
    if (afresh)
        *supervisor = (struct supervisor){.pid = supervisor->pid, .fd = -1};
    return gone;
}

void supervisor_free(struct supervisor *supervisor)
{
    supervisor_stop(supervisor, false);
    free(supervisor);
}

static mono_ns doubled(const struct supervisor *supervisor, mono_ns duration)
{
    return duration << (supervisor->failures < MAX_DOUBLINGS ? supervisor->failures
                                                             : MAX_DOUBLINGS);
}

/* Ends this helper, and waits longer each time before the next. */
static void give_up(struct supervisor *supervisor, const struct helper_rules *rules, mono_ns now)
{
    hang_up(supervisor);
    if (supervisor->pid)
        kill(supervisor->pid, SIGKILL);
    supervisor->next_start_at = now + doubled(supervisor, rules->interval) / 2;
    supervisor->failures++;
}

static void set_hung(struct supervisor *supervisor, const char *trouble)
{
    supervisor->state = DRIVER_HUNG;
    supervisor->trouble = trouble;
    supervisor->good_answers = 0;
}

static bool spawn(struct supervisor *supervisor, const char *library)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return false;

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO,
                                     STDOUT_FILENO); /* Ours may be JSON. */
    char *argv[] = {"gpuroll-agent", NVML_HELPER_COMMAND, (char *)library, NULL};
    pid_t pid;
    bool started = posix_spawn(&pid, "/proc/self/exe", &actions, NULL, argv, environ) == 0;
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    supervisor->fd = ends[0];
    supervisor->pid = started ? pid : 0;
    supervisor->has_answered = false;
    return started;
}

static void start_if_due(struct supervisor *supervisor, const struct helper_rules *rules,
                         mono_ns now)
{
    /* A killed helper can stay in the driver for good. More of them would only pile up there. */
    if (!reap(supervisor, 0) && supervisor->state == DRIVER_STARTING)
        set_hung(supervisor, "a call into the driver has not returned");
    if (supervisor->pid || now < supervisor->next_start_at || spawn(supervisor, rules->library))
        return;
    set_hung(supervisor, "the NVML helper process cannot be started");
    give_up(supervisor, rules, now);
}

static void check_deadline(struct supervisor *supervisor, const struct helper_rules *rules,
                           mono_ns now)
{
    mono_ns shortest = supervisor->has_answered ? SHORTEST_DEADLINE : rules->start_deadline;
    mono_ns deadline = rules->deadline > shortest ? rules->deadline : shortest;
    mono_ns waited = now - supervisor->asked_at;
    if (waited < deadline)
        return;
    set_hung(supervisor, "an NVML call has not returned");
    /* Waking many GPUs can honestly take long, so each start is given longer than the last. */
    if (supervisor->has_answered || waited >= doubled(supervisor, rules->deadline))
        give_up(supervisor, rules, now);
}

static void take_packet(struct supervisor *supervisor, const struct helper_rules *rules,
                        struct arena *arena, mono_ns now, struct news *news)
{
    Pb__NvmlAnswer *answer = packet_receive(supervisor->fd, arena, &pb__nvml_answer__descriptor);
    if (!answer) {
        set_hung(supervisor, "NVML has crashed");
        give_up(supervisor, rules, now);
        return;
    }
    for (size_t i = 0; i < answer->n_events; i++)
        ARENA_APPEND(arena, news->events, news->n_events, answer->events[i]);
    if (answer->only_events)
        return;

    /* A first answer spent its time on starting NVML, before anything was read. */
    news->answer = answer;
    news->asked_at = supervisor->has_answered ? supervisor->asked_at : now;
    supervisor->waiting = false;
    supervisor->has_answered = true;
    if (!answer->loaded || supervisor->state != DRIVER_HUNG ||
        ++supervisor->good_answers >= ANSWERS_TO_RECOVER)
        supervisor->state = DRIVER_ANSWERING;
    if (!answer->loaded)
        give_up(supervisor, rules, now); /* Only a new process can load a new library. */
    else if (supervisor->state == DRIVER_ANSWERING)
        supervisor->failures = 0;
}

static void ask(struct supervisor *supervisor, mono_ns now)
{
    if (supervisor->fd < 0 || supervisor->waiting)
        return;
    /* If the helper has died, the read that follows says so. */
    (void)send(supervisor->fd, "?", 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    supervisor->waiting = true;
    supervisor->asked_at = now;
}

struct news supervisor_poll(struct supervisor *supervisor, const struct helper_rules *rules,
                            struct arena *arena, mono_ns now)
{
    if (supervisor->fd < 0)
        start_if_due(supervisor, rules, now);
    bool late = supervisor->waiting, was_running = supervisor->has_answered;
    ask(supervisor, now);

    struct news news = {0};
    mono_ns wait = rules->interval / 2 < LONGEST_WAIT ? rules->interval / 2 : LONGEST_WAIT;
    while (supervisor->waiting && packet_wait(supervisor->fd, late ? now : now + wait))
        take_packet(supervisor, rules, arena, now, &news);
    if (supervisor->waiting)
        check_deadline(supervisor, rules, now);
    else if (late && was_running)
        ask(supervisor, now); /* A driver that is always slow still answers each interval. */
    return news;
}

enum driver_state supervisor_state(const struct supervisor *supervisor)
{
    return supervisor->state;
}

const char *supervisor_trouble(const struct supervisor *supervisor)
{
    return supervisor->trouble;
}
