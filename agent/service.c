#include "service.h"

#include "base/daemon.h"
#include "base/log.h"
#include "base/units.h"
#include "publisher.h"
#include "wire/socket.h"

#define PATIENCE (10 * SECOND) /* Before saying that no aggregator has answered. */

struct service {
    const struct flags *flags;
    struct settings *settings;
    struct collector *collector;
    struct publisher *publisher;
    struct collection latest;
    mono_ns sampled_at, next_sample_at;
    mono_ns complain_at; /* 0 once there is no need. */
};

static const char *aggregators(struct arena *arena, const struct settings *settings)
{
    return strings_join(arena, settings->endpoints, ", ");
}

static void start_publishing(struct service *service, struct publisher *publisher, mono_ns now)
{
    AUTO(arena) arena = arena_new();
    publisher_free(service->publisher);
    service->publisher = publisher;
    service->complain_at = now + PATIENCE;
    log_info("reporting as %s to %s", service->settings->node,
             aggregators(arena, service->settings));
}

static void sample(struct service *service, mono_ns now)
{
    const struct settings *settings = service->settings;
    service->latest = collector_collect(service->collector, now);
    service->sampled_at = now;
    if (service->latest.rediscovered) {
        service->latest.inventory->host = (char *)settings->host;
        publisher_set_inventory(service->publisher, service->latest.inventory, settings->interval);
    }
    publisher_send(service->publisher, service->latest.load, now, clock_now());

    /* Keep the rhythm, but after a stall do not catch up in a burst. */
    service->next_sample_at += settings->interval;
    if (service->next_sample_at < now + settings->interval / 2)
        service->next_sample_at = now + settings->interval;
}

static void serve_aggregators(struct service *service, mono_ns now)
{
    uint64_t joins = publisher_joins(service->publisher);
    if (publisher_serve(service->publisher))
        publisher_send(service->publisher, service->latest.load, service->sampled_at, now);

    if (publisher_joins(service->publisher) > joins) {
        log_info("an aggregator is listening");
        service->complain_at = 0;
    } else if (service->complain_at && now >= service->complain_at) {
        AUTO(arena) arena = arena_new();
        log_warning("no aggregator has answered at %s; still trying",
                    aggregators(arena, service->settings));
        service->complain_at = 0;
    }
}

static bool reload(struct service *service, mono_ns now, struct error *err)
{
    AUTO(settings) next = settings_load(service->flags, true, err);
    struct settings *old = service->settings;
    if (!next)
        return false;
    if (!text_equal(next->collector.sysroot, old->collector.sysroot) ||
        !text_equal(next->state_dir, old->state_dir))
        return FAIL(err, ERR_INVALID, "a change of sysroot or state_dir needs a restart");

    struct publisher *publisher = NULL;
    if (!text_equal(next->node, old->node) || !strings_equal(next->endpoints, old->endpoints)) {
        publisher = publisher_open(next->node, next->endpoints, now, err);
        if (!publisher)
            return false;
    }

    service->settings = TAKE(next);
    collector_configure(service->collector, &service->settings->collector);
    settings_free(old);
    if (publisher)
        start_publishing(service, publisher, now);
    service->next_sample_at = now;
    return true;
}

static void run_loop(struct service *service, int signals)
{
    for (;;) {
        if (clock_now() >= service->next_sample_at)
            sample(service, clock_now());
        serve_aggregators(service, clock_now());

        zmq_pollitem_t items[] = {
            {.socket = publisher_socket(service->publisher), .events = ZMQ_POLLIN},
            {.fd = signals, .events = ZMQ_POLLIN},
        };
        zmq_poll(items, ARRAY_LEN(items), clock_timeout_ms(clock_now(), service->next_sample_at));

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
    struct service service = {.flags = flags, .settings = settings};
    struct publisher *publisher = NULL;
    int signals = daemon_open_signals(err);
    if (signals >= 0)
        service.collector = collector_open(&settings->collector, err);
    if (service.collector) {
        sockets_init(8);
        publisher = publisher_open(settings->node, settings->endpoints, clock_now(), err);
    }
    if (publisher) {
        start_publishing(&service, publisher, clock_now());
        run_loop(&service, signals);
    }

    publisher_free(service.publisher);
    collector_free(service.collector);
    settings_free(service.settings);
    return publisher != NULL;
}
