#include "slurm/link.h"

#include "base/log.h"
#include "base/text.h"

#define RETRY_ACTION_AFTER (5 * MINUTE)

struct slurm_link {
    struct view *view;
    struct poller *poller;
    struct drain_history history;
    struct log_limit capped;
};

static struct allocation *failed_poll(const char *failure, mono_ns now)
{
    struct allocation *allocation = allocation_new(now);
    allocation->failure = failure;
    return allocation;
}

struct slurm_link *slurm_link_start(struct view *view, const struct slurm_options *options,
                                    mono_ns now, struct error *err)
{
    struct poller *poller = poller_start(options->interval, options->timeout, err);
    if (!poller)
        return NULL;
    struct slurm_link *link = xcalloc(1, sizeof(*link));
    link->view = view;
    link->poller = poller;
    view_set_allocation(view, failed_poll("the controller has not answered yet", now));
    return link;
}

void slurm_link_stop(struct slurm_link *link)
{
    if (link)
        poller_stop(link->poller);
    free(link);
}

static void drain_and_resume(struct slurm_link *link, const struct slurm_options *options,
                             mono_ns now)
{
    AUTO(arena) arena = arena_new();
    bool dry = options->drain == DRAIN_DRY_RUN;
    struct drain_plan plan = drain_plan(arena, link->view, &options->drain_rules, &link->history,
                                        dry ? DAY : RETRY_ACTION_AFTER, now);
    for (const struct drain_action *action = plan.actions; action < plan.actions + plan.count;
         action++) {
        if (dry)
            log_info("dry run: would %s %s: %s", action->drain ? "drain" : "resume", action->node,
                     action->reason);
        else
            poller_act(link->poller, action);
    }
    if (plan.held_back)
        log_limited(&link->capped, now,
                    "the cap on drains for this hour is reached; %zu more must wait",
                    plan.held_back);
}

void slurm_link_tick(struct slurm_link *link, const struct slurm_options *options, mono_ns now)
{
    const struct allocation *old = view_allocation(link->view);
    struct allocation *news = poller_take(link->poller);
    /* Each of a poll's commands has the whole timeout, which together is too long to trust. */
    if (!news && !old->failure && now - old->polled_at > 2 * (options->interval + options->timeout))
        news = failed_poll("the controller is slow to answer", now);
    if (!news)
        return;

    if (news->failure && !text_equal(news->failure, old->failure))
        log_warning("allocation is unknown: %s", news->failure);
    else if (!news->failure && old->failure)
        log_info("Slurm's controller answers, with %zu nodes", news->n_nodes);
    view_set_allocation(link->view, news);
    if (options->drain != DRAIN_OFF)
        drain_and_resume(link, options, now);
}
