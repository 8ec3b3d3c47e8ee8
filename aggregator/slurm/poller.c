#include "slurm/poller.h"

#include "base/text.h"
#include "slurm/command.h"
#include "slurm/job_list.h"
#include "slurm/parse.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define REST_PER_WAIT 4 /* The least rest after a poll of the nodes, as a multiple of its time. */

struct slurm_poller {
    pthread_t thread;
    mono_ns interval, timeout;
    int stop_fd;
    struct drain_queue *drains;
    struct job_list jobs;
    mono_ns next_at;
    _Atomic(struct slurm_snapshot *) news;
    char *settings; /* What `scontrol show config` last said, or NULL. Owned. */
    mono_ns settings_due_at;
};

#define RUN(poller, arena, err, ...)                                                               \
    command_run(arena, (const char *[]){__VA_ARGS__, NULL}, (poller)->timeout, (poller)->stop_fd,  \
                err)

/* Everything but the jobs. */
static bool ask_controller(struct slurm_poller *poller, struct slurm_snapshot *snapshot,
                           struct error *err)
{
    AUTO(arena) arena = arena_new();
    const char *partitions =
        RUN(poller, arena, err, "scontrol", "-a", "-d", "-o", "show", "partition", "--local");
    const char *nodes = partitions ? RUN(poller, arena, err, "scontrol", "-a", "-d", "-o", "show",
                                         "node", "--local")
                                   : NULL;
    return nodes && slurm_parse_nodes(snapshot, nodes, err) &&
           slurm_parse_partitions(snapshot, partitions, err);
}

static void ask_rules(struct slurm_poller *poller, struct slurm_snapshot *snapshot)
{
    AUTO(arena) arena = arena_new();
    struct error ignored; /* A site may hide these, and the nodes' states then have to do. */
    slurm_parse_reservations(snapshot, RUN(poller, arena, &ignored, "scontrol", "-a", "-d", "-o",
                                           "show", "reservation"));
    if (snapshot->polled_at >= poller->settings_due_at) {
        poller->settings_due_at = snapshot->polled_at + MINUTE;
        const char *text =
            RUN(poller, arena, &ignored, "scontrol", "-a", "-d", "-o", "show", "config");
        if (text) {
            free(poller->settings);
            poller->settings = xstrdup(text);
        }
    }
    slurm_parse_settings(snapshot, poller->settings);
}

/* The nodes are asked for again after the jobs. They say what is in use, so a job that starts
 * meanwhile costs at worst the name of a holder, and never makes a held GPU look free. */
static struct slurm_snapshot *poll_once(struct slurm_poller *poller)
{
    struct slurm_snapshot *snapshot = slurm_snapshot_new(clock_now());
    struct error err;
    bool answered = ask_controller(poller, snapshot, &err);
    if (answered && job_list_is_due(&poller->jobs, snapshot)) {
        job_list_refresh(&poller->jobs, snapshot);
        snapshot = slurm_snapshot_new(clock_now());
        answered = !poller->jobs.listed || ask_controller(poller, snapshot, &err);
    }
    if (answered)
        ask_rules(poller, snapshot);

    /* A controller that is down is tried again sooner than one that is slow. */
    mono_ns took = clock_now() - snapshot->polled_at;
    mono_ns period = took + (answered ? REST_PER_WAIT * took : took);
    poller->next_at = snapshot->polled_at + (period > poller->interval ? period : poller->interval);
    if (!answered || !job_list_add_to(&poller->jobs, snapshot, &err)) {
        snapshot->n_nodes = snapshot->n_jobs = 0;
        snapshot->failure = text_clean(arena_strdup(snapshot->arena, err.message));
    }
    return snapshot;
}

/* An admin may have stepped in since the poll, so the node is looked at again first. */
static bool carry_out(struct slurm_poller *poller, const struct drain_action *action,
                      struct error *err)
{
    AUTO(arena) arena = arena_new();
    struct slurm_snapshot now = {.arena = arena};
    const char *text =
        RUN(poller, arena, err, "scontrol", "-a", "-d", "-o", "show", "node", action->node);
    if (!text || !slurm_parse_nodes(&now, text, err))
        return false;
    const struct slurm_node *seen = slurm_snapshot_node(&now, action->node);
    if (!seen || !(action->drain ? slurm_node_is_untouched(seen) : slurm_node_is_our_drain(seen)))
        return FAIL(err, ERR_REFUSED, "its state has just been changed by someone else");

    if (!drain_queue_may_act(poller->drains, err))
        return false;

    const char *node = arena_printf(arena, "nodename=%s", action->node);
    if (action->drain)
        return RUN(poller, arena, err, "scontrol", "update", node, "state=drain",
                   arena_printf(arena, "reason=%s", action->reason));
    return RUN(poller, arena, err, "scontrol", "update", node, "state=resume");
}

static void *run(void *context)
{
    struct slurm_poller *poller = context;
    struct pollfd items[] = {{.fd = poller->stop_fd, .events = POLLIN},
                             {.fd = drain_queue_fd(poller->drains), .events = POLLIN}};
    while (!items[0].revents) {
        struct drain_action action;
        struct error err;
        if (clock_now() >= poller->next_at)
            slurm_snapshot_free(atomic_exchange(&poller->news, poll_once(poller)));
        while (drain_queue_take(poller->drains, &action))
            drain_queue_finish(poller->drains, action,
                               carry_out(poller, &action, &err) ? NULL : &err);
        poll(items, ARRAY_LEN(items), clock_timeout_ms(clock_now(), poller->next_at));
    }
    return NULL;
}

static void poller_free(struct slurm_poller *poller)
{
    close(poller->stop_fd);
    slurm_snapshot_free(slurm_poller_take(poller));
    free(poller->settings);
    slurm_snapshot_free(poller->jobs.listed);
    free(poller);
}

struct slurm_poller *slurm_poller_start(mono_ns interval, mono_ns timeout,
                                        struct drain_queue *drains, struct error *err)
{
    struct slurm_poller *poller = xcalloc(1, sizeof(*poller));
    *poller = (struct slurm_poller){.interval = interval,
                                    .timeout = timeout,
                                    .stop_fd = eventfd(0, EFD_CLOEXEC),
                                    .drains = drains};
    poller->jobs =
        (struct job_list){.interval = interval, .timeout = timeout, .stop_fd = poller->stop_fd};
    if (poller->stop_fd >= 0 && (errno = pthread_create(&poller->thread, NULL, run, poller)) == 0)
        return poller;
    error_set(err, ERR_REFUSED, "cannot start polling Slurm: %s", strerror(errno));
    poller_free(poller);
    return NULL;
}

void slurm_poller_stop(struct slurm_poller *poller)
{
    if (!poller)
        return;
    eventfd_write(poller->stop_fd, 1);
    pthread_join(poller->thread, NULL);
    poller_free(poller);
}

struct slurm_snapshot *slurm_poller_take(struct slurm_poller *poller)
{
    return atomic_exchange(&poller->news, NULL);
}
