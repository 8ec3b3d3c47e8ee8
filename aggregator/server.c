#include "server.h"

#include "auth/keyring_watch.h"
#include "base/daemon.h"
#include "base/log.h"
#include "base/random.h"
#include "base/systemd.h"
#include "etcd/failover.h"
#include "history/history.h"
#include "http/http.h"
#include "kubernetes/sync.h"
#include "net/budgets.h"
#include "net/publisher.h"
#include "net/query_server.h"
#include "net/report_server.h"
#include "store/writer.h"

/* Waking for each report would cost more than taking it in, so reports wait for a tick, while
 * queries wake the loop at once and are also served between batches of reports. */
#define TICK (20 * MILLISECOND)
#define BATCH (MILLISECOND / 4)
#define EMPTYING (2 * MILLISECOND)

struct server {
    const struct flags *flags;
    struct settings *settings;
    struct slurm_files *files;   /* Those in use. */
    struct slurm_files *refused; /* Newer ones that do not parse, or NULL. */
    struct slurm_watcher *watcher;
    struct slurm_sync *slurm;           /* NULL unless the controller is polled. */
    struct kubernetes_sync *kubernetes; /* NULL unless it is watched. */
    struct policy policy;
    struct core *core;
    struct store_writer *writer;
    struct failover *failover; /* NULL without etcd. */
    struct history *history;

    struct keyring_watch *key_watch; /* NULL without keys. */
    struct callers *callers;
    struct flood_guard *guard;
    struct budgets *budgets;
    struct report_server *reports;
    struct query_server *queries;
    struct publisher *publisher;
    struct http *http;
};

static struct http_access http_access_of(const struct server *server)
{
    return (struct http_access){server->settings->keys, server->settings->http_public_names,
                                server->policy.hide_names};
}

static bool slurm_hides_jobs(const struct server *server)
{
    return (server->files->slurm && server->files->slurm->private_jobs) ||
           slurm_sync_hides_jobs(server->slurm);
}

static void apply_policy(struct server *server)
{
    server->policy.private_jobs = slurm_hides_jobs(server);
    server->policy.hide_names = server->settings->policy.hide_names || server->policy.private_jobs;
    core_set_policy(server->core, &server->policy, clock_now());
    if (server->http)
        http_set_access(server->http, http_access_of(server));
}

/* Running slurmds keep the files that they read, so after a broken edit the last good files stay in
 * use here too. */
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
    server->policy.scheduler_files = files->slurm_files;
    server->policy.backlog = server->reports ? report_server_backlog(server->reports) : 0;
    server->policy.refused = refuse ? fault : NULL;
    apply_policy(server);
}

static void watch_and_use_files(struct server *server, struct slurm_files *files)
{
    slurm_watcher_stop(server->watcher);
    server->watcher = slurm_watcher_start(files);
    use_files(server, files);
}

static void take_failover_news(struct server *server, mono_ns now)
{
    struct failover_outcome outcome = failover_collect(server->failover, now);
    if (outcome.batch)
        query_server_release(server->queries, outcome.batch);
    if (outcome.stepped_down) {
        query_server_refuse_parked(server->queries, now);
        query_server_send_held(server->queries, now);
    }
}

static void tick(struct server *server, mono_ns now)
{
    take_failover_news(server, now);
    core_set_time_of_day(server->core, clock_unix_ms(), clock_now());
    report_server_tick(server->reports, now, now + TICK);
    server->policy.backlog = report_server_backlog(server->reports);
    callers_tick(server->callers);
    budgets_tick(server->budgets, now);
    core_counters(server->core)->connections_cut = flood_guard_cuts(server->guard);
    core_counters(server->core)->keys_refused = zap_refusals(callers_zap(server->callers));
    struct slurm_files *changed = slurm_watcher_take(server->watcher);
    if (changed) {
        log_info("Slurm's files have changed");
        use_files(server, changed);
    }
    if (server->slurm)
        slurm_sync_tick(server->slurm, now);
    /* This comes before slurm_sync_work, which publishes the jobs of the poll. */
    if (server->policy.private_jobs != slurm_hides_jobs(server))
        apply_policy(server);
    query_server_tick(server->queries);
    core_publish_samples(server->core, !publisher_has_no_subscribers(server->publisher));
    history_tick(server->history);
    core_tick(server->core, now);
    publisher_send(server->publisher, core_take_batch(server->core));
}

/* Keys are reloaded apart from the settings, so that a mistake in those cannot delay a revocation.
 */
static void reload_keys(struct server *server)
{
    struct error err;
    struct keyring *keyring = keyring_watch_load(server->key_watch, server->settings->keys, &err);
    if (!keyring) {
        log_warning("%s; keeping the old keys", err.message);
        return;
    }
    log_info("%zu keys are allowed", keyring_count(keyring));
    if (zap_replace_keys(callers_zap(server->callers), keyring))
        publisher_drop_subscribers(server->publisher);
}

static bool reload(struct server *server, struct error *err)
{
    if (server->settings->keys)
        reload_keys(server);
    AUTO(settings) next = settings_load(server->flags, err);
    struct settings *old = server->settings;
    if (!next || !settings_check_change(old, next, err))
        return false;
    struct slurm_files *files = slurm_files_load(next->slurm_paths, err);
    if (!files)
        return false;
    server->settings = TAKE(next);
    watch_and_use_files(server, files);
    settings_free(old);
    return true;
}

/* True if there is more to do at once. */
static bool keep_budgets(struct server *server)
{
    size_t nodes = core_count_nodes(server->core);
    enum survey_state state = budgets_survey(server->budgets, nodes);
    if (state == SURVEY_EXCESS) {
        bool emptied = report_server_empty_socket(server->reports, clock_now() + EMPTYING);
        emptied = query_server_empty_socket(server->queries) && emptied;
        if (emptied || budgets_cannot_wait(server->budgets, clock_now()))
            budgets_enforce(server->budgets, nodes, clock_now());
    }
    return state != SURVEY_IDLE;
}

static void send_history_replies(struct server *server, mono_ns now)
{
    AUTO(arena) arena = arena_new();
    struct bytes reply;
    for (uint64_t waiter; (waiter = core_take_history_reply(server->core, arena, &reply, now));) {
        query_server_send_packed(server->queries, waiter, reply);
        http_send_held(server->http, waiter, reply);
    }
}

static void run_loop(struct server *server, int signals)
{
    struct systemd_watchdog watchdog = {0};
    systemd_notify_ready(&watchdog);
    bool reports_wait = false;
    for (mono_ns next_tick_at = 0, owed = 0;;) {
        /* Waiting reports get as much time as the last query took, so no client can starve them. */
        reports_wait = (reports_wait || clock_now() >= next_tick_at) &&
                       report_server_take(server->reports, owed > BATCH ? owed : BATCH);
        mono_ns now = clock_now();
        if (now >= next_tick_at) {
            tick(server, now);
            systemd_ping_watchdog(&watchdog, now);
            next_tick_at = now + TICK;
        } else if (!reports_wait) {
            publisher_send(server->publisher, core_take_batch(server->core));
        }

        bool working = keep_budgets(server);
        working |= slurm_sync_work(server->slurm, &server->settings->slurm, now);
        working |= kubernetes_sync_work(server->kubernetes, &server->settings->kubernetes, now);
        query_server_send_held(server->queries, now);
        history_work(server->history, now);
        send_history_replies(server, now);

        zmq_pollitem_t items[] = {
            {.socket = query_server_socket(server->queries), .events = ZMQ_POLLIN},
            {.fd = signals, .events = ZMQ_POLLIN},
            {.fd = store_writer_fd(server->writer), .events = ZMQ_POLLIN},
            {.fd = http_fd(server->http), .events = ZMQ_POLLIN},
            {.fd = keyring_watch_fd(server->key_watch, now), .events = ZMQ_POLLIN},
            {.fd = history_fd(server->history), .events = ZMQ_POLLIN},
            {.fd = failover_fd(server->failover), .events = ZMQ_POLLIN},
        };
        bool requests_wait = query_server_has_waiting(server->queries);
        zmq_poll(items, ARRAY_LEN(items),
                 reports_wait || requests_wait || working ? 0
                                                          : clock_timeout_ms(now, next_tick_at));
        if (items[4].revents)
            reload_keys(server);
        mono_ns asked_at = clock_now();
        /* The process has stood still, and the nodes would get the blame for that. */
        if (asked_at - now > SECOND)
            continue;
        if (items[5].revents)
            history_clear_fd(server->history);
        if (items[0].revents || requests_wait)
            query_server_serve(server->queries);
        else
            flood_guard_note_drained(server->guard, SERVICE_QUERIES);
        if (items[3].revents)
            http_answer(server->http, server->core);
        owed = clock_now() - asked_at;
        if (items[2].revents)
            query_server_release(server->queries,
                                 store_writer_collect(server->writer, clock_now()));
        if (items[6].revents)
            take_failover_news(server, clock_now());
        store_writer_write(server->writer, query_server_has_parked(server->queries), now);
        failover_write(server->failover, query_server_has_parked(server->queries), now);

        struct error err;
        enum daemon_signal received =
            items[1].revents ? daemon_read_signal(signals) : DAEMON_NO_SIGNAL;
        if (received == DAEMON_STOP)
            return;
        if (received == DAEMON_RELOAD) {
            bool reloaded = reload(server, &err);
            http_set_access(server->http, http_access_of(server));
            daemon_log_reload(reloaded, &err);
        }
    }
}

static bool open_sockets(struct server *server, uint64_t descriptors, struct error *err)
{
    const struct settings *settings = server->settings;
    sockets_init_listener();
    server->key_watch = settings->keys ? keyring_watch_new() : NULL;
    struct keyring *keyring =
        settings->keys ? keyring_watch_load(server->key_watch, settings->keys, err) : NULL;
    if (settings->keys && !keyring)
        return false;
    server->callers = callers_open(keyring, err);
    if (!server->callers)
        return false;
    server->guard = flood_guard_new(settings->endpoints, settings->keys != NULL);
    server->budgets = budgets_new(server->guard, descriptors);

    struct listening how[SERVICES];
    for (enum service service = 0; service < SERVICES; service++)
        how[service] =
            (struct listening){settings->endpoints[service], settings->own_key.secret_key,
                               .queue = (int)settings->subscriber_queue, .thread = service};
    server->reports = report_server_open(&how[SERVICE_REPORTS], server->core, server->guard,
                                         server->callers, err);
    server->queries = server->reports ? query_server_open(&how[SERVICE_QUERIES], server->core,
                                                          server->guard, server->callers, err)
                                      : NULL;
    server->publisher = server->queries ? publisher_start(&how[SERVICE_STREAM], err) : NULL;
    server->http =
        server->publisher ? http_start(&settings->http, http_access_of(server), err) : NULL;
    return server->http != NULL;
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
    /* The sockets open first, so that agents connect while the store is read. */
    if (!open_sockets(server, descriptors, err))
        return false;
    server->writer = store_writer_start(settings->state_dir, server->core, err);
    if (!server->writer)
        return false;
    server->history = history_start(settings->state_dir, &settings->history, server->core, err);
    if (!server->history)
        return false;
    if (settings->policy.elected) {
        server->failover =
            failover_start(&settings->etcd, settings->policy.name, server->core, err);
        if (!server->failover)
            return false;
    }
    if (settings->slurm.enabled) {
        server->slurm = slurm_sync_start(server->core, &settings->slurm, clock_now(), err);
        if (!server->slurm)
            return false;
    }
    if (settings->kubernetes.enabled) {
        server->kubernetes = kubernetes_sync_start(server->core, &settings->kubernetes, err);
        if (!server->kubernetes)
            return false;
    }
    log_info(
        "taking reports on %s, queries on %s and subscribers on %s, %s keys, from up to %" PRIu64
        " connections",
        endpoints[SERVICE_REPORTS], endpoints[SERVICE_QUERIES], endpoints[SERVICE_STREAM],
        settings->keys ? "with" : "without", descriptors);
    return true;
}

bool server_run(const struct flags *flags, struct settings *settings, struct error *err)
{
    struct server server = {.flags = flags, .settings = settings};
    int signals = daemon_open_signals(err);
    bool started = signals >= 0 && start(&server, err);
    if (started)
        run_loop(&server, signals);

    http_stop(server.http);
    store_writer_stop(server.writer);
    history_stop(server.history);
    publisher_stop(server.publisher);
    query_server_close(server.queries);
    report_server_close(server.reports);
    budgets_free(server.budgets);
    flood_guard_free(server.guard);
    callers_close(server.callers);
    keyring_watch_free(server.key_watch);
    slurm_sync_stop(server.slurm);
    kubernetes_sync_stop(server.kubernetes);
    failover_stop(server.failover);
    core_free(server.core);
    slurm_watcher_stop(server.watcher);
    slurm_files_free(server.files);
    slurm_files_free(server.refused);

    settings_free(server.settings);
    return started;
}
