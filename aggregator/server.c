#include "server.h"

#include "base/daemon.h"
#include "base/log.h"
#include "base/random.h"
#include "broadcaster.h"
#include "desk.h"
#include "store/keeper.h"
#include "wire/socket.h"

/* Waking for each report would cost more than taking it in, so reports wait for a tick, while
 * queries wake the loop at once and are also served between batches of reports. */
#define TICK (10 * MILLISECOND)
#define REPORTS_PER_BATCH 32

/* A request for an inventory reaches every agent, so they are kept rare. */
#define RESEND_PAUSE (500 * MILLISECOND)

struct server {
    const struct flags *flags;
    struct settings *settings;
    struct slurm_files *files;   /* Those in use. */
    struct slurm_files *refused; /* Newer ones that do not parse, or NULL. */
    struct file_watcher *watcher;
    struct slurm_link *slurm; /* NULL unless the controller is polled. */
    struct policy policy;
    struct core *core;
    struct broadcaster *broadcaster;
    struct arena *scratch;
    struct keeper *keeper;
    struct desk *desk;
    zsock_t *reports;
    mono_ns next_resend_at;
    struct log_limit rejections;
};

/* True if there may be more waiting. */
static bool take_reports(struct server *server)
{
    struct frames frames;
    for (int i = 0; i < REPORTS_PER_BATCH; i++) {
        if (!frames_receive(server->reports, &frames))
            return false;
        struct bytes parts[2] = {frames_get(&frames, 0), frames_get(&frames, frames.count > 1)};
        const char *peer = frames_peer(&frames);
        mono_ns now = clock_now();
        struct error err;
        if (!core_ingest(server->core, parts, frames.count, peer, now, &err))
            log_limited(&server->rejections, now, "rejected a report from %s: %s", peer,
                        err.message);
        frames_close(&frames);
    }
    return true;
}

static void ask_for_inventory(struct server *server, mono_ns now)
{
    if (now < server->next_resend_at)
        return;
    arena_reset(server->scratch);
    const char *node = view_take_unmatched(server->core->view, server->scratch);
    if (!node)
        return;
    const char *topic = topic_name(server->scratch, TOPIC_RESEND, node);
    zsock_set_subscribe(server->reports, topic);
    zsock_set_unsubscribe(server->reports, topic);
    server->next_resend_at = now + RESEND_PAUSE;
}

/* Running slurmds go on with the files that they read, so a broken edit does not empty the view. */
static void use_files(struct server *server, struct slurm_files *files)
{
    const struct gres_note *fault = slurm_files_fault(files);
    if (fault)
        log_warning("%s:%u: %s", fault->source.file, fault->source.line, fault->message);
    bool refuse = fault && server->files && !slurm_files_fault(server->files);
    slurm_files_free(server->refused);
    server->refused = refuse ? files : NULL;
    if (!refuse) {
        slurm_files_free(server->files);
        server->files = files;
    }

    server->policy = server->settings->policy;
    server->policy.gres.gres = server->files->gres;
    server->policy.gres.slurm = server->files->slurm;
    server->policy.gres_files = files->gres_files;
    server->policy.slurm_files = files->slurm_files;
    server->policy.refused = refuse ? fault : NULL;
    core_set_policy(server->core, &server->policy, clock_now());
}

static void watch_and_use_files(struct server *server, struct slurm_files *files)
{
    file_watcher_stop(server->watcher);
    server->watcher = file_watcher_start(files);
    use_files(server, files);
}

static void tick(struct server *server, mono_ns now)
{
    ask_for_inventory(server, now);
    struct slurm_files *changed = file_watcher_take(server->watcher);
    if (changed) {
        log_info("Slurm's files have changed");
        use_files(server, changed);
    }
    if (server->slurm)
        slurm_link_tick(server->slurm, &server->settings->slurm, now);
    core_tick(server->core, now);
    broadcaster_send(server->broadcaster, core_take_batch(server->core));
}

static bool reload(struct server *server, struct error *err)
{
    AUTO(settings) next = settings_load(server->flags, err);
    struct settings *old = server->settings;
    if (!next)
        return false;
    if (!strings_equal((struct strings){next->endpoints, SERVICES},
                       (struct strings){old->endpoints, SERVICES}) ||
        !text_equal(next->state_dir, old->state_dir) ||
        next->subscriber_queue != old->subscriber_queue)
        return FAIL(err, ERR_INVALID,
                    "a change of address, subscriber_queue or state_dir needs a restart");

    if (next->slurm.enabled != old->slurm.enabled || next->slurm.interval != old->slurm.interval ||
        next->slurm.timeout != old->slurm.timeout)
        return FAIL(err, ERR_INVALID, "a change of how Slurm is polled needs a restart");
    struct slurm_files *files = slurm_files_load(next->slurm_paths, err);
    if (!files)
        return false;
    server->settings = TAKE(next);
    watch_and_use_files(server, files);
    settings_free(old);
    return true;
}

static void run_loop(struct server *server, int signals)
{
    bool reports_wait = false;
    for (mono_ns next_tick_at = 0;;) {
        bool due = clock_now() >= next_tick_at;
        reports_wait = (due || reports_wait) && take_reports(server);
        mono_ns now = clock_now();
        if (now >= next_tick_at) {
            tick(server, now);
            next_tick_at = now + TICK;
        } else if (!reports_wait) {
            broadcaster_send(server->broadcaster, core_take_batch(server->core));
        }

        zmq_pollitem_t items[] = {
            {.socket = desk_socket(server->desk), .events = ZMQ_POLLIN},
            {.fd = signals, .events = ZMQ_POLLIN},
            {.fd = keeper_fd(server->keeper), .events = ZMQ_POLLIN},
        };
        zmq_poll(items, ARRAY_LEN(items), reports_wait ? 0 : clock_timeout_ms(now, next_tick_at));
        if (items[0].revents)
            desk_serve(server->desk);
        if (items[2].revents)
            desk_release(server->desk, keeper_collect(server->keeper, clock_now()));
        keeper_write(server->keeper, desk_is_holding(server->desk), now);

        struct error err;
        enum daemon_signal received =
            items[1].revents ? daemon_read_signal(signals) : DAEMON_NO_SIGNAL;
        if (received == DAEMON_STOP)
            return;
        if (received == DAEMON_RELOAD)
            daemon_log_reload(reload(server, &err), &err);
    }
}

static bool start(struct server *server, struct error *err)
{
    const struct settings *settings = server->settings;
    const char *const *endpoints = settings->endpoints;
    uint64_t descriptors = daemon_raise_descriptor_limit();
    struct slurm_files *files = slurm_files_load(settings->slurm_paths, err);
    if (!files)
        return false;
    server->core = core_new(&settings->policy, random_id(), clock_now());
    watch_and_use_files(server, files);
    server->keeper = keeper_start(settings->state_dir, server->core, err);
    if (!server->keeper)
        return false;

    sockets_init(8);
    server->reports = socket_listen(ZMQ_SUB, endpoints[SERVICE_REPORTS], err);
    if (server->reports)
        server->desk = desk_open(endpoints[SERVICE_QUERIES], server->core, err);
    if (server->desk)
        server->broadcaster =
            broadcaster_start(endpoints[SERVICE_STREAM], (int)settings->subscriber_queue, err);
    if (!server->broadcaster)
        return false;
    if (settings->slurm.enabled) {
        server->slurm = slurm_link_start(server->core->view, &settings->slurm, clock_now(), err);
        if (!server->slurm)
            return false;
    }
    log_info("taking reports on %s, queries on %s and subscribers on %s, from up to %" PRIu64
             " connections",
             endpoints[SERVICE_REPORTS], endpoints[SERVICE_QUERIES], endpoints[SERVICE_STREAM],
             descriptors);
    return true;
}

bool server_run(const struct flags *flags, struct settings *settings, struct error *err)
{
    struct server server = {.flags = flags, .settings = settings, .scratch = arena_new()};
    int signals = daemon_open_signals(err);
    bool started = signals >= 0 && start(&server, err);
    if (started)
        run_loop(&server, signals);

    keeper_stop(server.keeper);
    broadcaster_stop(server.broadcaster);
    desk_close(server.desk);
    zsock_destroy(&server.reports);
    slurm_link_stop(server.slurm);
    core_free(server.core);
    file_watcher_stop(server.watcher);
    slurm_files_free(server.files);
    slurm_files_free(server.refused);
    arena_free(server.scratch);
    settings_free(server.settings);
    return started;
}
