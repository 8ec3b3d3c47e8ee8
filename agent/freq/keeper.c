#include "freq/keeper.h"

#include "base/log.h"
#include "freq/job.h"
#include "freq/saved.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define WATCH_INTERVAL (500 * MILLISECOND)
#define LONGEST_RETRY (10 * MINUTE)

enum {
    MAX_WORKERS = 16,
    MAX_TENANT_WORKERS = 8, /* The rest are kept for root. */
    MAX_WORKERS_PER_TENANT = 2,
};

struct worker {
    pid_t pid;
    uid_t uid;
    bool trusted;
};

struct keeper {
    struct arena *arena;
    struct saved_place place;
    struct worker workers[MAX_WORKERS];
    size_t n_workers;
    pid_t sweeper; /* The worker that restores abandoned clocks, or 0. */
    mono_ns watch_at, sweep_at, retry_after;
    bool warned; /* That the saved clocks cannot be read. */
};

struct keeper *keeper_new(struct sysroot *root, const struct settings *settings)
{
    struct keeper *keeper = xcalloc(1, sizeof(*keeper));
    keeper->arena = arena_new();
    keeper->place = saved_place_of(keeper->arena, settings_state_dir(settings), root,
                                   settings->collector.sysroot);
    return keeper;
}

void keeper_free(struct keeper *keeper)
{
    if (keeper)
        arena_free(keeper->arena);
    free(keeper);
}

/* `connection` may be -1. Returns 0 on failure. The worker inherits our blocked SIGTERM, so that
 * stopping the agent does not cut a change in half. */
static pid_t spawn(struct arena *arena, const Pb__FreqJob *job, int connection, struct error *err)
{
    struct bytes bytes = message_pack(arena, &job->base);
    int input = memfd_create("freq-job", MFD_CLOEXEC);
    int cause = input >= 0 && pwrite(input, bytes.data, bytes.size, 0) >= 0 ? 0 : errno;
    pid_t pid = 0;
    if (!cause) {
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
        if (connection >= 0)
            posix_spawn_file_actions_adddup2(&actions, connection, WORKER_REPLY_FD);
        char *argv[] = {"gpuroll-agent", FREQ_WORKER_COMMAND, NULL};
        cause = posix_spawn(&pid, "/proc/self/exe", &actions, NULL, argv, environ);
        posix_spawn_file_actions_destroy(&actions);
    }
    if (input >= 0)
        close(input);
    if (cause)
        error_set(err, ERR_REFUSED, "the agent cannot start a worker: %s", strerror(cause));
    return cause ? 0 : pid;
}

static void reap(struct keeper *keeper)
{
    for (size_t i = keeper->n_workers; i-- > 0;)
        if (waitpid(keeper->workers[i].pid, NULL, WNOHANG) != 0)
            keeper->workers[i] = keeper->workers[--keeper->n_workers];
    int status = -1;
    if (!keeper->sweeper || waitpid(keeper->sweeper, &status, WNOHANG) == 0)
        return;
    keeper->sweeper = 0;
    if (status == 0)
        keeper->sweep_at = keeper->retry_after = 0;
}

static bool has_room(const struct keeper *keeper, const struct caller *caller)
{
    size_t tenants = 0, own = 0;
    for (size_t i = 0; i < keeper->n_workers; i++) {
        tenants += !keeper->workers[i].trusted;
        own += keeper->workers[i].uid == caller->uid;
    }
    return keeper->n_workers < MAX_WORKERS &&
           (caller->trusted || (tenants < MAX_TENANT_WORKERS && own < MAX_WORKERS_PER_TENANT));
}

static bool admit_tenant(const struct settings *settings, const struct caller *caller,
                         const Pb__FreqOrder *request, struct error *err)
{
    if (!settings->has_freq_group)
        return FAIL(err, ERR_REFUSED,
                    "only root may change clocks here: the agent has no freq_group");
    if (!caller_is_in_group(caller, settings->freq_group))
        return FAIL(err, ERR_REFUSED,
                    "only root and the members of group %u may change clocks here",
                    settings->freq_group);
    return !(request->gres_conf || request->slurm_conf) ||
           FAIL(err, ERR_REFUSED, "only root may have the agent read other files");
}

bool keeper_start(struct keeper *keeper, const struct settings *settings, struct collection latest,
                  const struct caller *caller, Pb__FreqOrder *request, struct error *err)
{
    if (!caller->trusted && !admit_tenant(settings, caller, request, err))
        return false;
    reap(keeper);
    if (latest.incomplete || !has_room(keeper, caller))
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
    job->caller = request->held ? process_mark(arena, (uint32_t)caller->pid) : NULL;
    if (request->held && !job->caller)
        return FAIL(err, ERR_REFUSED, "the agent cannot see this process, and so not when it ends");

    pid_t pid = spawn(arena, job, caller->fd, err);
    if (pid)
        keeper->workers[keeper->n_workers++] = (struct worker){pid, caller->uid, caller->trusted};
    keeper->sweep_at = keeper->retry_after = 0; /* An old failure must not delay this holder. */
    return pid != 0;
}

static bool any_abandoned(struct keeper *keeper, struct arena *arena)
{
    struct error err;
    const Pb__SavedClocks *saved = saved_load(arena, &keeper->place, &err);
    if (!saved && !keeper->warned)
        log_warning("no clock can be set or restored: %s", err.message);
    keeper->warned = !saved;
    for (size_t i = 0; saved && i < saved->n_gpus; i++)
        if (saved_is_abandoned(saved->gpus[i]))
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

mono_ns keeper_tend(struct keeper *keeper, const struct settings *settings,
                    struct collection latest, mono_ns now)
{
    if (now < keeper->watch_at)
        return keeper->watch_at;
    keeper->watch_at = now + WATCH_INTERVAL;
    reap(keeper);

    AUTO(arena) arena = arena_new();
    if (keeper->sweeper || now < keeper->sweep_at || latest.incomplete || is_paused(latest) ||
        !any_abandoned(keeper, arena))
        return keeper->watch_at;
    struct error err;
    keeper->sweeper = spawn(arena, freq_job_new(arena, settings, latest, NULL), -1, &err);
    if (!keeper->sweeper)
        log_warning("%s", err.message);
    keeper->sweep_at = now + keeper->retry_after;
    keeper->retry_after =
        keeper->retry_after < LONGEST_RETRY / 2 ? 2 * keeper->retry_after + SECOND : LONGEST_RETRY;
    return keeper->watch_at;
}
