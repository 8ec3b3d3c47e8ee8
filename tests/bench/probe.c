/* The benchmark's clients. Those that measure print milliseconds, one figure a line. */
#include "base/daemon.h"
#include "base/log.h"
#include "base/random.h"
#include "publisher.h"
#include "wire/decode.h"
#include "wire/report.h"
#include "wire/requester.h"
#include "wire/stream.h"
#include "wire/targets.h"

static const char usage[] =
    "Usage: bench_probe WHAT [OPTION]...\n"
    "  free, fit, idle  ask again and again; `idle` is the lean listing of idle GPUs\n"
    "  gpus, snapshot   list every row, page after page, again and again\n"
    "  subscribers      take the whole stream on ten connections until stopped\n"
    "  delay            report as a node, and time each report to a subscriber\n";

static const struct flag probe_flags[] = {
    FLAG_AGGREGATOR,
    FLAG_KEYS,
    {"for", 0, "TIME", "how long to measure"},
    {"pause", 0, "TIME", "the mean pause between questions"},
    FLAG_HELP,
    {0},
};

struct probe {
    struct route route;
    struct destination to;
    mono_ns until, pause;
    int signals;
};

static bool goes_on(const struct probe *probe)
{
    return clock_now() < probe->until && daemon_read_signal(probe->signals) != DAEMON_STOP;
}

static void print_since(mono_ns start)
{
    printf("%.3f\n", (double)(clock_now() - start) / MILLISECOND);
}

static Pb__Request *make_request(struct arena *arena, const char *what)
{
    Pb__Request *request = PB_NEW(arena, request);
    if (text_equal(what, "free")) {
        request->query_case = PB__REQUEST__QUERY_FREE;
        request->free = PB_NEW(arena, free_request);
    } else if (text_equal(what, "fit")) {
        request->query_case = PB__REQUEST__QUERY_FIT;
        request->fit = PB_NEW(arena, fit_request);
        request->fit->gres = "gpu:h100:2";
        PB_SET(request->fit, limit, 10);
    } else if (text_equal(what, "snapshot")) {
        request->query_case = PB__REQUEST__QUERY_SNAPSHOT;
        request->snapshot = PB_NEW(arena, snapshot_request);
    } else {
        request->query_case = PB__REQUEST__QUERY_GPUS;
        request->gpus = PB_NEW(arena, gpus_request);
    }
    if (text_equal(what, "idle")) {
        PB_SET(request->gpus, lean, true);
        request->gpus->filter = PB_NEW(arena, filter);
        PB_SET(request->gpus->filter, max_busy_percent, 5);
        PB_SET(request->gpus->filter, min_free_memory_bytes, 40 * GIB);
    }
    return request;
}

/* Every page, unpacked and checked. */
static bool ask(struct requester *requester, struct arena *scratch, const char *what, size_t *rows,
                struct error *err)
{
    AUTO(arena) arena = arena_new();
    Pb__Request *request = make_request(arena, what);
    bool lists = request->query_case == PB__REQUEST__QUERY_GPUS,
         snaps = request->query_case == PB__REQUEST__QUERY_SNAPSHOT;
    for (*rows = 0;;) {
        arena_reset(scratch);
        const Pb__Reply *reply = requester_call(requester, scratch, request, err);
        if (!reply || !(lists || snaps))
            return reply != NULL;
        *rows += lists ? reply->gpus->n_gpus : 0;
        const char *token = lists ? reply->gpus->next_page_token : reply->snapshot->next_page_token;
        if (!token)
            return true;
        *(lists ? &request->gpus->page_token : &request->snapshot->page_token) =
            arena_strdup(arena, token);
    }
}

static bool ask_repeatedly(const struct probe *probe, const char *what, struct error *err)
{
    AUTO(requester) requester = requester_new(&probe->route);
    AUTO(arena) scratch = arena_new();
    size_t rows;
    if (!ask(requester, scratch, "fit", &rows, err)) /* It connects. */
        return false;
    do {
        mono_ns start = clock_now();
        if (!ask(requester, scratch, what, &rows, err))
            return false;
        print_since(start);
        /* At random, so as not to fall in step with the aggregator's ticks. */
        clock_sleep_until(clock_now() + (mono_ns)(random_id() % (uint64_t)(2 * probe->pause + 1)));
    } while (goes_on(probe));
    log_info("rows %zu", rows);
    return true;
}

static zsock_t *subscribe(const struct probe *probe, struct error *err)
{
    zsock_t *socket = zsock_new(ZMQ_SUB);
    zsock_set_subscribe(socket, "");
    zsock_set_rcvhwm(socket, 0);
    if (!handshake_use(zsock_resolve(socket), &probe->route.credentials, err) ||
        !socket_connect(socket, probe->route.streams.items[0], err))
        zsock_destroy(&socket);
    return socket;
}

static bool take_stream(const struct probe *probe, struct error *err)
{
    zsock_t *sockets[10] = {0};
    bool open = true;
    for (size_t i = 0; open && i < ARRAY_LEN(sockets); i++)
        open = (sockets[i] = subscribe(probe, err));
    log_info("subscribed");
    for (; open && goes_on(probe); clock_sleep_until(clock_now() + 10 * MILLISECOND))
        for (size_t i = 0; i < ARRAY_LEN(sockets); i++)
            for (struct frames frames; frames_receive(sockets[i], &frames);)
                frames_close(&frames);
    for (size_t i = 0; i < ARRAY_LEN(sockets); i++)
        zsock_destroy(&sockets[i]);
    return open;
}

/* The subscriber takes the whole stream, so the node's samples queue with all others. */
static void time_reports(const struct probe *probe, struct publisher *publisher, zsock_t *socket)
{
    AUTO(arena) arena = arena_new();
    Pb__Inventory *inventory = PB_NEW(arena, inventory);
    PB_SET(inventory, simulated, true);
    PB_ADD(arena, inventory, devices, PB_NEW(arena, device));
    inventory->devices[0]->pci = "0000:01:00.0";
    publisher_set_inventory(publisher, inventory, SECOND);
    Pb__Load *load = PB_NEW(arena, load);
    PB_ADD(arena, load, gpus, PB_NEW(arena, gpu_load));

    for (mono_ns send_at = 0; goes_on(probe);) {
        if (clock_now() >= send_at) {
            publisher_serve(publisher);
            PB_SET(load->gpus[0], memory_used_bytes, (uint64_t)clock_now());
            publisher_send(publisher, load, clock_now(), clock_now());
            send_at = clock_now() + 7 * MILLISECOND + (mono_ns)(random_id() % (10 * MILLISECOND));
        }
        zmq_poll(&(zmq_pollitem_t){zsock_resolve(socket), .events = ZMQ_POLLIN}, 1,
                 clock_timeout_ms(clock_now(), send_at));
        for (struct frames frames; frames_receive(socket, &frames); frames_close(&frames)) {
            if (!topic_is(frames_get(&frames, 0), TOPIC_SAMPLE, "probe"))
                continue;
            const Pb__Sample *sample =
                message_reopen(arena, &pb__sample__descriptor, frames_get(&frames, 1));
            print_since((mono_ns)sample->load->gpus[0]->memory_used_bytes);
        }
    }
}

static bool measure_delay(const struct probe *probe, struct error *err)
{
    zsock_t *socket = subscribe(probe, err);
    struct publisher *publisher =
        socket ? publisher_open("probe", &probe->to, false, clock_now(), err) : NULL;
    bool open = publisher != NULL;
    if (open)
        time_reports(probe, publisher, socket);
    publisher_free(publisher);
    zsock_destroy(&socket);
    return open;
}

static bool run(const struct flags *flags, struct error *err)
{
    struct arena *arena = flags->arena;
    struct targets targets = targets_read(arena, flags, NULL, false);
    struct probe probe = {
        .route.timeout = MINUTE, .until = HOUR, .signals = daemon_open_signals(err)};
    if (!flags->words.count)
        return FAIL(err, ERR_INVALID, "say what to do; see --help");
    if (probe.signals < 0 || !flags_duration(flags, "for", 0, HOUR, &probe.until, err) ||
        !flags_duration(flags, "pause", 0, HOUR, &probe.pause, err) ||
        !targets_endpoints(arena, &targets, SERVICE_REPORTS, &probe.to.endpoints, err) ||
        !targets_endpoints(arena, &targets, SERVICE_QUERIES, &probe.route.queries, err) ||
        !targets_endpoints(arena, &targets, SERVICE_STREAM, &probe.route.streams, err) ||
        !credentials_load(arena, targets.keys, targets.keys ? "admin" : NULL, NULL,
                          &probe.route.credentials, err))
        return false;
    probe.to.credentials = probe.route.credentials;
    probe.until += clock_now();
    sockets_init(32);

    const char *what = flags->words.items[0];
    return text_equal(what, "subscribers") ? take_stream(&probe, err)
           : text_equal(what, "delay")     ? measure_delay(&probe, err)
                                           : ask_repeatedly(&probe, what, err);
}

int main(int argc, char **argv)
{
    return flags_main(argc, argv, &(struct program){probe_flags, usage, "", run});
}
