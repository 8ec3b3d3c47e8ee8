#include "slurm/sync.h"

#include "base/log.h"
#include "base/text.h"
#include "drainer.h"
#include "slurm/job_finder.h"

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
    struct drainer drainer;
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
}

struct slurm_sync *slurm_sync_start(struct core *core, const struct slurm_options *options,
                                    mono_ns now, struct error *err)
{
    struct drain_queue *drains = drain_queue_new(false, err);
    struct slurm_poller *poller =
        drains ? slurm_poller_start(options->interval, options->timeout, drains, err) : NULL;
    struct job_finder *finder = poller ? job_finder_new(core, options->timeout, err) : NULL;
    if (!finder) {
        slurm_poller_stop(poller);
        drain_queue_free(drains);
        return NULL;
    }
    struct slurm_sync *sync = xcalloc(1, sizeof(*sync));
    sync->core = core;
    sync->poller = poller;
    sync->finder = finder;
    sync->drainer = (struct drainer){core, .queue = drains};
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
    drain_queue_free(sync->drainer.queue);
    free(sync);
}

void slurm_sync_tick(struct slurm_sync *sync, mono_ns now)
{
    job_finder_tick(sync->finder, now);
    drain_queue_allow_until(sync->drainer.queue, core_acts_until(sync->core));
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
        if (!drainer_work(&sync->drainer, options->drain, &options->drain_rules, now))
            sync->phase = WAITING;
    }
    return sync->phase != WAITING;
}

bool slurm_sync_hides_jobs(const struct slurm_sync *sync)
{
    return sync && sync->private_jobs;
}
