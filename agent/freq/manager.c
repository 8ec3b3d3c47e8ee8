#include "freq/manager.h"

#include "base/log.h"
#include "base/spawn.h"
#include "freq/job.h"
#include "freq/saved.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define WATCH_INTERVAL (500 * MILLISECOND)
#define LONGEST_RETRY (10 * MINUTE)

enum {
    MAX_WORKERS = 16,
    MAX_UNPRIVILEGED_WORKERS = 8, /* For unprivileged callers. The rest are kept for root. */
    MAX_WORKERS_PER_USER = 2,
};

struct worker {
    pid_t pid;
    uid_t uid;
    bool trusted;
};

struct freq_manager {
    struct arena *arena;
    struct state_location place;
    struct worker workers[MAX_WORKERS];
    size_t n_workers;
    pid_t sweeper; /* The worker that restores abandoned clocks, or 0. */
    mono_ns watch_at, sweep_at, retry_after;
    bool warned; /* It has been logged that the saved clocks cannot be read. */
};

struct freq_manager *freq_manager_new(struct sysroot *root, const struct settings *settings)
{
    struct freq_manager *manager = xcalloc(1, sizeof(*manager));
    manager->arena = arena_new();
    manager->place = state_file_locate(manager->arena, settings_state_dir(settings), root,
                                       settings->collector.sysroot);
    return manager;
}

void freq_manager_free(struct freq_manager *manager)
{
    if (manager)
        arena_free(manager->arena);
    free(manager);
}

/* `connection` may be SPAWN_DEV_NULL. Returns 0 on failure. */
static pid_t start_worker(struct arena *arena, const Pb__FreqJob *job, int connection,
                          struct error *err)
{
    struct bytes bytes = message_pack(arena, &job->base);
    int input = memfd_create("freq-job", MFD_CLOEXEC);
    const struct spawn_options options = {
        .argv = (const char *[]){"gpuroll-agent", FREQ_WORKER_COMMAND, NULL},
        .program = "/proc/self/exe",
        .fds = {input, STDERR_FILENO, STDERR_FILENO, [WORKER_REPLY_FD] = connection},
        .n_fds = WORKER_REPLY_FD + 1,
        .block_stop_signals = true, /* Stopping the agent must not cut a change in half. */
    };
    bool written = input >= 0 && pwrite(input, bytes.data, bytes.size, 0) >= 0;
    pid_t pid = written ? spawn_process(&options) : -1;
    if (pid < 0)
        error_set(err, ERR_REFUSED, "the agent cannot start a worker: %s", strerror(errno));
    if (input >= 0)
        close(input);
    return pid < 0 ? 0 : pid;
}

static void reap(struct freq_manager *manager)
{
    for (size_t i = manager->n_workers; i-- > 0;)
        if (waitpid(manager->workers[i].pid, NULL, WNOHANG) != 0)
            manager->workers[i] = manager->workers[--manager->n_workers];
    int status = -1;
    if (!manager->sweeper || waitpid(manager->sweeper, &status, WNOHANG) == 0)
        return;
    manager->sweeper = 0;
    if (status == 0)
        manager->sweep_at = manager->retry_after = 0;
}

static bool has_room(const struct freq_manager *manager, const struct caller *caller)
{
    size_t unprivileged = 0, own = 0;
    for (size_t i = 0; i < manager->n_workers; i++) {
        unprivileged += !manager->workers[i].trusted;
        own += manager->workers[i].uid == caller->uid;
    }
    return manager->n_workers < MAX_WORKERS &&
           (caller->trusted ||
            (unprivileged < MAX_UNPRIVILEGED_WORKERS && own < MAX_WORKERS_PER_USER));
}

static bool check_unprivileged_caller(const struct settings *settings, const struct caller *caller,
                                      const Pb__FreqOrder *request, struct error *err)
{
    if (!settings->freq_group)
        return FAIL(err, ERR_REFUSED,
                    "only root may change clocks here: the agent has no freq_group");
    gid_t group;
    if (!settings_freq_group(settings, &group))
        return FAIL(err, ERR_REFUSED,
                    "only root may change clocks for now: the agent has not found the group %s",
                    settings->freq_group);
    if (!caller_is_in_group(caller, group))
        return FAIL(err, ERR_REFUSED,
                    "only root and the members of group %u may change clocks here", group);
    return !(request->gres_conf || request->slurm_conf) ||
           FAIL(err, ERR_REFUSED, "only root may have the agent read other files");
}

bool freq_manager_start(struct freq_manager *manager, const struct settings *settings,
                        struct collection latest, const struct caller *caller,
                        Pb__FreqOrder *request, struct error *err)
{
    if (!caller->trusted && !check_unprivileged_caller(settings, caller, request, err))
        return false;
    reap(manager);
    if (latest.incomplete || !has_room(manager, caller))
        return FAIL(err, ERR_TIMEOUT, "the agent is %s",
                    latest.incomplete ? "still starting" : "busy with other changes of clocks");

    AUTO(arena) arena = arena_new();
    Pb__FreqJob *job = freq_job_new(arena, settings, latest, request);
    if (!caller->trusted) {
        PB_SET(job, tenant_uid, caller->uid);
        job->aggregators = (char **)settings->query_endpoints.items;
        job->n_aggregators = settings->query_endpoints.count;
        job->keys = (char *)settings->keys;
        job->identity = (char *)settings->identity;
    }
    job->caller = request->held ? saved_clocks_mark_process(arena, (uint32_t)caller->pid) : NULL;
    if (request->held && !job->caller)
        return FAIL(
            err, ERR_REFUSED,
            "the agent cannot see this process, so it could not restore the clocks when it ends");

    pid_t pid = start_worker(arena, job, caller->fd, err);
    if (pid)
        manager->workers[manager->n_workers++] = (struct worker){pid, caller->uid, caller->trusted};
    /* Forget the back-off, so that this caller's clocks are restored without delay. */
    manager->sweep_at = manager->retry_after = 0;
    return pid != 0;
}

static bool any_abandoned(struct freq_manager *manager, struct arena *arena)
{
    struct error err;
    const Pb__SavedClocks *saved = saved_clocks_load(arena, &manager->place, &err);
    if (!saved && !manager->warned)
        log_warning("no clock can be set or restored: %s", err.message);
    manager->warned = !saved;
    for (size_t i = 0; saved && i < saved->n_gpus; i++)
        if (saved_clocks_are_abandoned(saved->gpus[i]))
            return true;
    return false;
}

static bool is_paused(struct collection latest)
{
    for (size_t i = 0; i < latest.load->n_gpus; i++)
        if (latest.load->gpus[i]->condition != PB__REASON__REASON_PAUSED)
            return false;
    return latest.load->n_gpus > 0;
}

mono_ns freq_manager_poll(struct freq_manager *manager, const struct settings *settings,
                          struct collection latest, mono_ns now)
{
    if (now < manager->watch_at)
        return manager->watch_at;
    manager->watch_at = now + WATCH_INTERVAL;
    reap(manager);

    AUTO(arena) arena = arena_new();
    if (manager->sweeper || now < manager->sweep_at || latest.incomplete || is_paused(latest) ||
        !any_abandoned(manager, arena))
        return manager->watch_at;
    struct error err;
    manager->sweeper =
        start_worker(arena, freq_job_new(arena, settings, latest, NULL), SPAWN_DEV_NULL, &err);
    if (!manager->sweeper)
        log_warning("%s", err.message);
    manager->sweep_at = now + manager->retry_after;
    manager->retry_after = manager->retry_after < LONGEST_RETRY / 2
                               ? 2 * manager->retry_after + SECOND
                               : LONGEST_RETRY;
    return manager->watch_at;
}
