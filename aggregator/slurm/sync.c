#include "slurm/sync.h"

#include "base/log.h"
#include "base/text.h"
#include "slurm/job_finder.h"

#define RETRY_ACTION_AFTER (5 * MINUTE)

struct slurm_sync {
    struct core *core;
    struct slurm_poller *poller;
    struct job_finder *finder;
    const struct slurm_snapshot *latest; /* The core owns it, and keeps it until the next one. */
    bool private_jobs;                   /* As the controller last said. */
    enum {
        WAITING,
        APPLYING,
        DRAINING
    } phase; /* What is left to do for the latest poll. */
    struct drain_history history;
    size_t held_back; /* Drains that the cap has put off since that poll. */
    struct log_limit capped;
};

static struct slurm_snapshot *failed_poll(const char *failure, mono_ns now)
{
    struct slurm_snapshot *snapshot = slurm_snapshot_new(now);
    snapshot->failure = failure;
    return snapshot;
}

static void hand_over(struct slurm_sync *sync, struct slurm_snapshot *snapshot)
{
    sync->latest = snapshot;
    if (snapshot->settings.known)
        sync->private_jobs = snapshot->settings.private_jobs;
    core_update_allocation(sync->core, (struct alloc_update){.slurm = snapshot});
    sync->phase = APPLYING;
    sync->held_back = 0;
}

struct slurm_sync *slurm_sync_start(struct core *core, const struct slurm_options *options,
                                    mono_ns now, struct error *err)
{
    struct slurm_poller *poller = slurm_poller_start(options->interval, options->timeout, err);
    struct job_finder *finder = poller ? job_finder_new(core, options->timeout, err) : NULL;
    if (!finder) {
        slurm_poller_stop(poller);
        return NULL;
    }
    struct slurm_sync *sync = xcalloc(1, sizeof(*sync));
    sync->core = core;
    sync->poller = poller;
    sync->finder = finder;
    struct slurm_snapshot *first = failed_poll("the controller has not answered yet", now);
    first->pending = true;
    hand_over(sync, first);
    return sync;
}

void slurm_sync_stop(struct slurm_sync *sync)
{
    if (!sync)
        return;
    job_finder_free(sync->finder);
    slurm_poller_stop(sync->poller);
    free(sync);
}

static void drain_and_resume(struct slurm_sync *sync, const struct slurm_options *options,
                             mono_ns now)
{
    AUTO(arena) arena = arena_new();
    for (struct drain_action failed; slurm_poller_take_failure(sync->poller, &failed);)
        core_note_failed_drain(sync->core, &failed);

    bool dry = options->drain == DRAIN_DRY_RUN;
    struct drain_plan plan = core_plan_drains(sync->core, arena, &options->drain_rules,
                                              &sync->history, dry ? DAY : RETRY_ACTION_AFTER, now);
    for (const struct drain_action *action = plan.actions; action < plan.actions + plan.count;
         action++) {
        if (dry)
            log_info("dry run: would %s %s: %s", action->drain ? "drain" : "resume", action->node,
                     action->reason);
        else
            slurm_poller_act(sync->poller, action);
    }
    sync->held_back += plan.held_back;
    if (sync->held_back && !sync->history.next_node)
        log_limited(&sync->capped, now,
                    "the cap on drains for this hour is reached; %zu more must wait",
                    sync->held_back);
}

void slurm_sync_tick(struct slurm_sync *sync, mono_ns now)
{
    job_finder_tick(sync->finder, now);
    const struct slurm_snapshot *old = sync->latest;
    struct slurm_snapshot *news = sync->phase == WAITING ? slurm_poller_take(sync->poller) : NULL;
    if (!news)
        return;

    if (news->failure && !text_equal(news->failure, old->failure))
        log_warning("allocation is unknown: %s", news->failure);
    else if (!news->failure && old->failure)
        log_info("Slurm's controller answers, with %zu nodes", news->n_nodes);
    hand_over(sync, news);
}

bool slurm_sync_work(struct slurm_sync *sync, const struct slurm_options *options, mono_ns now)
{
    if (!sync)
        return false;
    if (sync->phase == APPLYING) {
        if (!core_continue_update(sync->core, now))
            sync->phase = DRAINING;
    } else if (sync->phase == DRAINING) {
        if (options->drain == DRAIN_OFF)
            sync->history.next_node = 0;
        else
            drain_and_resume(sync, options, now);
        sync->phase = sync->history.next_node ? DRAINING : WAITING;
    }
    return sync->phase != WAITING;
}

bool slurm_sync_hides_jobs(const struct slurm_sync *sync)
{
    return sync && sync->private_jobs;
}
