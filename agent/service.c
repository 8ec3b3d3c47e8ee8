#include "service.h"

#include "auth/keyring_watch.h"
#include "auth/zap.h"
#include "base/daemon.h"
#include "base/log.h"
#include "base/systemd.h"
#include "base/units.h"
#include "control.h"
#include "freq/manager.h"
#include "health_server.h"
#include "identity.h"
#include "publisher.h"
#include "wire/device.h"
#include "wire/socket.h"

/* How long to wait before warning that no aggregator has answered. */
#define WARN_AFTER (10 * SECOND)

#define LONGEST_SLEEP (2 * SECOND) /* So that a refusal is noticed, however long the interval. */
#define SUBSCRIBER_QUEUE 16

/* How often the kubelet's checkpoint is looked at between samples, on a node that has one. */
#define CHECKPOINT_PERIOD (250 * MILLISECOND)

/* How long the first reading, and at least how long any other, may take before `health` fails. */
#define FIRST_READING_PATIENCE MINUTE
#define READING_PATIENCE (5 * SECOND)

struct service {
    const struct flags *flags;
    struct settings *settings;
    struct collector *collector;
    struct publisher *publisher;
    zsock_t *subscribers; /* NULL unless the agent serves them itself. */
    struct zap *zap;      /* Authenticates those subscribers, if there are keys. */
    struct keyring_watch *key_watch;
    struct identity identity;
    struct collection latest;
    bool inventory_changed; /* Set by a reload, which can change the inventory's header. */
    mono_ns sampled_at, next_sample_at;
    mono_ns checkpoint_seen_at;
    mono_ns warn_at;         /* When to warn that no aggregator has answered, or 0. */
    char *logged;            /* The last summary of the GPUs that was logged. */
    mono_ns resume_at;       /* 0 unless paused for a set time. */
    struct control *control; /* These three are NULL if the state folder cannot be used. */
    struct freq_manager *manager;
    struct health_server *health;
};

static const char *aggregators(struct arena *arena, const struct settings *settings)
{
    return strings_join(arena, settings->to.endpoints, ", ");
}

static void start_publishing(struct service *service, struct publisher *publisher, mono_ns now)
{
    AUTO(arena) arena = arena_new();
    publisher_free(service->publisher);
    service->publisher = publisher;
    publisher_set_subscriber_socket(publisher, service->subscribers);

    const struct settings *settings = service->settings;
    struct strings readers = {0};
    if (settings->to.endpoints.count)
        strings_add(arena, &readers, aggregators(arena, settings));
    if (settings->publish)
        strings_add(arena, &readers, arena_printf(arena, "subscribers on %s", settings->publish));
    service->warn_at = settings->to.endpoints.count ? now + WARN_AFTER : 0;
    log_info("reporting as %s to %s", settings->node, strings_join(arena, readers, " and "));
}

static void log_changes(struct service *service)
{
    AUTO(arena) arena = arena_new();
    const struct collection *latest = &service->latest;
    struct strings parts = {0};
    strings_add(arena, &parts, format_count(arena, latest->load->n_gpus, "GPU"));
    for (size_t i = 0; i < latest->load->n_gpus; i++)
        if (latest->load->gpus[i]->condition)
            strings_add(arena, &parts,
                        arena_printf(arena, "%s %s",
                                     device_name(arena, latest->inventory->devices[i]),
                                     PB_WORD(arena, reason, latest->load->gpus[i]->condition)));
    const Pb__KubeletCheckpoint *checkpoint = latest->inventory->checkpoint;
    if (checkpoint && checkpoint->failure)
        strings_add(arena, &parts, arena_printf(arena, "cannot use %s", checkpoint->failure));
    const char *summary = strings_join(arena, parts, "; ");
    if (text_equal(summary, service->logged))
        return;
    log_info("%s", summary);
    free(service->logged);
    service->logged = xstrdup(summary);
}

static void resume(struct service *service, bool asked)
{
    log_info("resuming");
    collector_resume(service->collector, asked);
    service->resume_at = 0;
}

static void update_health(const struct service *service)
{
    const struct collector_options *options = &service->settings->collector;
    mono_ns patience = options->interval * (mono_ns)options->hung_intervals;
    patience = patience > READING_PATIENCE ? patience : READING_PATIENCE;
    if (service->health)
        health_server_update(service->health, service->settings->node, service->latest,
                             clock_now() + options->interval + patience);
}

static void set_inventory(struct service *service)
{
    Pb__Inventory *inventory = service->latest.inventory;
    service->inventory_changed = false;
    inventory->host = (char *)service->settings->host;
    identity_describe(service->identity, collector_sysroot(service->collector), inventory);
    publisher_set_inventory(service->publisher, inventory, service->settings->collector.interval);
}

static void sample(struct service *service, mono_ns now)
{
    const struct settings *settings = service->settings;
    if (service->resume_at && now >= service->resume_at)
        resume(service, false);
    service->latest = collector_collect(service->collector, now);
    service->sampled_at = service->checkpoint_seen_at = now;
    if (service->latest.rediscovered || service->inventory_changed)
        set_inventory(service);
    if (service->latest.incomplete) {
        service->next_sample_at = now + INCOMPLETE_RETRY;
        return;
    }
    update_health(service);
    publisher_send(service->publisher, service->latest.load, now, clock_now());
    log_changes(service);

    /* Keep a steady period, but do not catch up in a burst after a stall. */
    service->next_sample_at += settings->collector.interval;
    if (service->next_sample_at < now + settings->collector.interval / 2)
        service->next_sample_at = now + settings->collector.interval;
    if (service->resume_at && service->resume_at < service->next_sample_at)
        service->next_sample_at = service->resume_at;
}

/* A pod's GPUs do not wait for the next sample. An inventory takes effect with a load, so the
 * latest is sent again. Returns when to look next. */
static mono_ns follow_checkpoint(struct service *service, mono_ns now)
{
    const Pb__Inventory *inventory = service->latest.inventory;
    if (!inventory || !inventory->checkpoint || service->latest.incomplete)
        return service->next_sample_at;
    if (now >= service->checkpoint_seen_at + CHECKPOINT_PERIOD) {
        service->checkpoint_seen_at = now;
        if (collector_refresh_checkpoint(service->collector)) {
            set_inventory(service);
            publisher_send(service->publisher, service->latest.load, service->sampled_at, now);
        }
    }
    return service->checkpoint_seen_at + CHECKPOINT_PERIOD;
}

static bool pause_or_resume(struct service *service, const Pb__ControlRequest *request,
                            struct error *err)
{
    bool released = true;
    if (request->pause) {
        log_info("pausing");
        released = collector_pause(service->collector);
        bool timed =
            request->has_duration_ms && request->duration_ms <= LONGEST_PAUSE / MILLISECOND;
        service->resume_at = timed ? clock_now() + (mono_ns)request->duration_ms * MILLISECOND : 0;
    } else {
        resume(service, true);
    }
    service->next_sample_at = clock_now();
    sample(service, service->next_sample_at);
    return released ||
           FAIL(
               err, ERR_TIMEOUT,
               "paused, but a call into the driver has not returned, so the agent still holds the driver");
}

static bool clear_faults(struct service *service, Pb__ControlReply *reply, struct arena *arena,
                         struct error *err)
{
    struct faults *faults = collector_faults(service->collector);
    struct strings lines = faults_clear(faults, arena);
    lost_links_clear(&faults->lost_links, arena, &lines);
    for (size_t i = 0; i < lines.count; i++) {
        log_info("cleared: %s", lines.items[i]);
        PB_ADD(arena, reply, cleared, (char *)lines.items[i]);
    }
    service->next_sample_at = clock_now();
    return faults_save(faults, err) || FAIL_WITHIN(err, "cleared only until the agent restarts");
}

static enum control_outcome handle_control_request(void *context, const struct caller *caller,
                                                   const Pb__ControlRequest *request,
                                                   Pb__ControlReply *reply, struct arena *arena,
                                                   struct error *err)
{
    struct service *service = context;
    if (request->identify) {
        reply->node = (char *)service->settings->node;
        return CONTROL_DONE;
    }
    if (request->freq)
        return freq_manager_start(service->manager, service->settings, service->latest, caller,
                                  request->freq, err)
                   ? CONTROL_HANDED_OVER
                   : CONTROL_FAILED;
    if (caller->trusted && request->clear)
        return clear_faults(service, reply, arena, err) ? CONTROL_DONE : CONTROL_FAILED;
    if (caller->trusted)
        return pause_or_resume(service, request, err) ? CONTROL_DONE : CONTROL_FAILED;
    error_set(err, ERR_REFUSED, "only root and the agent's own user may do that");
    return CONTROL_FAILED;
}

static void serve_aggregators(struct service *service, mono_ns now)
{
    publisher_retry(service->publisher, now);
    uint64_t joins = publisher_joins(service->publisher);
    if (publisher_serve(service->publisher) && !service->latest.incomplete)
        publisher_send(service->publisher, service->latest.load, service->sampled_at, now);

    if (publisher_joins(service->publisher) > joins) {
        log_info("an aggregator is listening");
        service->warn_at = 0;
    } else if (service->warn_at && now >= service->warn_at) {
        AUTO(arena) arena = arena_new();
        log_warning("no aggregator has answered at %s; still trying",
                    aggregators(arena, service->settings));
        service->warn_at = 0;
    }
}

static struct listening for_subscribers(const struct settings *settings)
{
    return (struct listening){settings->publish, settings->to.credentials.own.secret_key,
                              .queue = SUBSCRIBER_QUEUE};
}

static bool serve_subscribers(struct service *service, struct error *err)
{
    const struct settings *settings = service->settings;
    service->key_watch = settings->keys ? keyring_watch_new() : NULL;
    struct keyring *keyring =
        settings->keys ? keyring_watch_load(service->key_watch, settings->keys, err) : NULL;
    service->zap = keyring ? zap_open(keyring, (struct zap_observer){0}, err) : NULL;
    struct listening how = for_subscribers(settings);
    if (service->zap || !settings->keys)
        service->subscribers = socket_listen(ZMQ_PUB, &how, err);
    return service->subscribers != NULL;
}

/* Keys are reloaded separately, so that an error in the settings cannot prevent a key from being
 * revoked. */
static void reload_keys(struct service *service)
{
    struct error err;
    struct keyring *keyring = keyring_watch_load(service->key_watch, service->settings->keys, &err);
    struct listening how = for_subscribers(service->settings);
    if (!keyring)
        log_warning("%s; keeping the old keys", err.message);
    else if ((zap_replace_keys(service->zap, keyring) || !service->subscribers) &&
             !socket_reopen_publisher(&service->subscribers, &how, &err))
        log_warning("%s; send SIGHUP to try again", err.message);
    publisher_set_subscriber_socket(service->publisher, service->subscribers);
}

static bool reload(struct service *service, mono_ns now, struct error *err)
{
    if (service->zap)
        reload_keys(service);
    AUTO(settings) next = settings_load(service->flags, true, err);
    struct settings *old = service->settings;
    if (!next)
        return false;
    if (!text_equal(next->collector.sysroot, old->collector.sysroot) ||
        !text_equal(next->collector.nvml, old->collector.nvml) ||
        !text_equal(next->publish, old->publish) || !text_equal(next->state_dir, old->state_dir))
        return FAIL(err, ERR_INVALID,
                    "a change of sysroot, nvml, publish or state_dir needs a restart");

    bool rekeyed = !credentials_equal(&next->to.credentials, &old->to.credentials);
    if (next->publish && (rekeyed || !text_equal(next->keys, old->keys)))
        return FAIL(err, ERR_INVALID,
                    "while `publish` is set, a change of the agent's own keys needs a restart");

    struct publisher *publisher = NULL;
    if (!text_equal(next->node, old->node) ||
        !strings_equal(next->to.endpoints, old->to.endpoints) || rekeyed) {
        next->to.first_thread = publisher_next_thread(service->publisher);
        publisher = publisher_open(next->node, &next->to, true, now, err);
        if (!publisher)
            return false;
    }

    service->settings = TAKE(next);
    collector_configure(service->collector, &service->settings->collector);
    settings_free(old);
    if (publisher)
        start_publishing(service, publisher, now);
    service->inventory_changed = true;
    service->next_sample_at = now;
    return true;
}

static void run_loop(struct service *service, int signals)
{
    struct systemd_watchdog watchdog = {0};
    systemd_notify_ready(&watchdog);
    for (;;) {
        if (clock_now() >= service->next_sample_at)
            sample(service, clock_now());
        serve_aggregators(service, clock_now());
        mono_ns wake_at = earliest(service->next_sample_at, clock_now() + LONGEST_SLEEP);
        wake_at = earliest(wake_at, follow_checkpoint(service, clock_now()));
        wake_at = earliest(wake_at, systemd_ping_watchdog(&watchdog, clock_now()));
        if (service->manager)
            wake_at = earliest(wake_at, freq_manager_poll(service->manager, service->settings,
                                                          service->latest, clock_now()));

        zmq_pollitem_t items[] = {
            {.socket = publisher_socket(service->publisher), .events = ZMQ_POLLIN},
            {.fd = signals, .events = ZMQ_POLLIN},
            {.fd = service->control ? control_descriptor(service->control) : -1,
             .events = ZMQ_POLLIN},
            {.fd = keyring_watch_fd(service->key_watch, clock_now()), .events = ZMQ_POLLIN},
        };
        zmq_poll(items, ARRAY_LEN(items), clock_timeout_ms(clock_now(), wake_at));
        if (items[2].revents)
            control_serve(service->control, handle_control_request, service);
        if (items[3].revents)
            reload_keys(service);

        struct error err;
        enum daemon_signal received =
            items[1].revents ? daemon_read_signal(signals) : DAEMON_NO_SIGNAL;
        if (received == DAEMON_STOP)
            return;
        if (received == DAEMON_RELOAD)
            daemon_log_reload(reload(service, clock_now(), &err), &err);
    }
}

bool service_run(const struct flags *flags, struct settings *settings, struct error *err)
{
    AUTO(arena) arena = arena_new();
    struct service service = {.flags = flags, .settings = settings};
    struct publisher *publisher = NULL;
    int signals = daemon_open_signals(err);
    if (signals >= 0)
        service.collector = collector_open(&settings->collector, err);
    if (service.collector) {
        publishers_init(16, &settings->to);
        if (!settings->publish || serve_subscribers(&service, err))
            publisher = publisher_open(settings->node, &settings->to, true, clock_now(), err);
    }
    if (publisher) {
        struct state_location place =
            state_file_locate(arena, settings_state_dir(settings),
                              collector_sysroot(service.collector), settings->collector.sysroot);
        service.identity = identity_load(arena, &place);
        service.control = control_listen(settings_state_dir(settings), err);
        if (service.control) {
            service.manager = freq_manager_new(collector_sysroot(service.collector), settings);
            collector_save_faults(service.collector);
            service.health =
                health_server_start(settings_state_dir(settings), FIRST_READING_PATIENCE, err);
            if (!service.health)
                log_warning("health will not reach this agent: %s", err->message);
        } else {
            log_warning(
                "faults will not be stored, and health, pause, resume, clear and freq will not reach this agent: %s",
                err->message);
        }
        start_publishing(&service, publisher, clock_now());
        run_loop(&service, signals);
    }

    health_server_stop(service.health);
    freq_manager_free(service.manager);
    control_free(service.control);
    free(service.logged);
    publisher_free(service.publisher);
    zsock_destroy(&service.subscribers);
    zap_close(service.zap);
    keyring_watch_free(service.key_watch);
    collector_free(service.collector);
    settings_free(service.settings);
    return publisher != NULL;
}
