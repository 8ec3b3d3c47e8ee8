/* The commands that show changes: `watch` and `events`. */
#include "cli/commands.h"

#include "base/log.h"
#include "base/units.h"
#include "render/findings.h"
#include "render/gpus.h"
#include "render/json.h"

#include <inttypes.h>
#include <signal.h>
#include <time.h>

#define CHECK_SIGNALS_MS 200

static volatile sig_atomic_t stopping;

static void stop(int signal_number)
{
    (void)signal_number;
    stopping = true;
}

/* Formats the local time of `age_ms` ago. */
static const char *time_ago(struct arena *arena, uint64_t age_ms)
{
    time_t then = time(NULL) - (time_t)(age_ms / 1000);
    struct tm parts;
    char text[32] = "";
    if (localtime_r(&then, &parts))
        strftime(text, sizeof(text), age_ms < DAY / MILLISECOND / 2 ? "%T" : "%F %T", &parts);
    return arena_strdup(arena, text);
}

static void print_event(struct arena *arena, const Pb__Event *event)
{
    printf("%s %s%s %s: %s\n", time_ago(arena, event->age_ms), text_or(event->node, "-"),
           event->simulated ? " (simulated)" : "", text_or(event->kind, "-"),
           text_or(event->message, ""));
}

static void print_load(struct arena *arena, const Pb__Update *update)
{
    printf("%s %s%s load:", time_ago(arena, 0), update->node,
           update->n_gpus && update->gpus[0]->simulated ? " (simulated)" : "");
    for (size_t i = 0; i < update->n_gpus; i++) {
        const Pb__GpuLoad *load = update->gpus[i]->load;
        printf(" %s",
               load->has_busy_percent ? arena_printf(arena, "%.0f%%", load->busy_percent) : "-");
    }
    putchar('\n');
}

static void print_update(struct arena *arena, const Pb__Update *update)
{
    const char *now = time_ago(arena, 0);
    if (update->kind == PB__UPDATE_KIND__UPDATE_KIND_SNAPSHOT) {
        printf("%s snapshot of %s at revision %" PRIu64 "%s%s\n", now,
               format_count(arena, update->n_gpus, "GPU"), update->revision,
               update->cause ? ", since " : "", text_or(update->cause, ""));
        if (update->fallback)
            printf("%s on another aggregator, %s%s, until the first is back\n", now,
                   text_or(update->aggregator, "unnamed"),
                   update->authority ? "" : ", which is not the authority");
        render_gpus(stdout, OUTPUT_TEXT, update->gpus, update->n_gpus);
        render_findings(stdout, OUTPUT_TEXT, update->findings, update->n_findings);
    } else if (update->kind == PB__UPDATE_KIND__UPDATE_KIND_LOST) {
        printf("%s lost: %s; still trying\n", now, update->cause);
    } else if (update->kind == PB__UPDATE_KIND__UPDATE_KIND_LOAD) {
        print_load(arena, update);
    } else if (update->kind == PB__UPDATE_KIND__UPDATE_KIND_FINDINGS && !update->n_events) {
        printf("%s %s to no node\n", now,
               update->n_findings ? "findings that belong" : "no finding is left that belongs");
        render_findings(stdout, OUTPUT_TEXT, update->findings, update->n_findings);
    }
    for (size_t i = 0; i < update->n_events; i++)
        print_event(arena, update->events[i]);
}

static bool follow(struct invocation *call, struct gpuroll_watch *watch)
{
    AUTO(arena) arena = arena_new();
    for (bool started = false; !stopping;) {
        struct gpuroll_error error;
        const struct gpuroll_message *next = gpuroll_watch_next(watch, CHECK_SIGNALS_MS, &error);
        if (!next && error.code != GPUROLL_TIMEOUT && !started)
            return invocation_fail(call, &error);
        if (!next && error.code != GPUROLL_TIMEOUT)
            log_warning("%s; still trying", error.message);
        if (!next && !started)
            progress_show(&call->progress, "taking a snapshot: %zu nodes so far",
                          gpuroll_watch_fetched(watch));
        if (!next)
            continue;

        progress_erase(&call->progress);
        arena_reset(arena);
        const Pb__Update *update = invocation_unpack(arena, next, &pb__update__descriptor);
        if (!update)
            return FAIL(call->err, ERR_REFUSED,
                        "the aggregator sent an update that cannot be read");
        if (!started && update->kind == PB__UPDATE_KIND__UPDATE_KIND_LOST) {
            error.code = GPUROLL_TIMEOUT;
            snprintf(error.message, sizeof(error.message), "%s", update->cause);
            return invocation_fail(call, &error);
        }
        started = true;
        if (call->format == OUTPUT_JSON)
            json_print_line(stdout, &update->base);
        else
            print_update(arena, update);
        if (!output_finish(call->err))
            return false;
    }
    return true;
}

bool command_watch(struct invocation *call)
{
    if (call->format == OUTPUT_CSV)
        return FAIL(call->err, ERR_INVALID, "watch has no CSV form; use --json");
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter || !invocation_client(call))
        return false;

    struct gpuroll_error error;
    struct gpuroll_watch *watch =
        gpuroll_watch_open(call->client,
                           GPUROLL_PAIRS("nodes", filter->nodes, "labels", filter->labels, "load",
                                         flags_has(call->flags, "load") ? "true" : NULL),
                           &error);
    if (!watch)
        return invocation_fail(call, &error);

    /* With SA_RESETHAND, a second signal ends the program even if a write is blocked. */
    const struct sigaction action = {.sa_handler = stop, .sa_flags = SA_RESTART | SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    bool done = follow(call, watch);
    gpuroll_watch_close(watch);
    return done;
}

static Pb__EventsReply *list_events(struct invocation *call, Pb__EventsRequest *request)
{
    Pb__EventsReply *all = PB_NEW(call->arena, events_reply);
    do {
        const Pb__EventsReply *page = ASK(call, EVENTS, events, request);
        if (!page)
            return NULL;
        if (all->has_epoch && page->epoch != all->epoch) {
            error_set(call->err, ERR_REFUSED, "the aggregator has restarted meanwhile; try again");
            return NULL;
        }
        for (size_t i = 0; i < page->n_events; i++)
            PB_ADD(call->arena, all, events, page->events[i]);
        PB_COPY(all, page, epoch);
        PB_COPY(all, page, covers_ms);
        request->page_token = page->next_page_token;
    } while (invocation_note_page(call, request->page_token, all->n_events));
    return all;
}

static void print_events_csv(struct invocation *call, const Pb__EventsReply *all)
{
    static const struct column columns[] = {
        {NULL, "age_ms", 0},
        {NULL, "revision", 0},
        {NULL, "node", 0},
        {NULL, "gpu", 0},
        {NULL, "kind", 0},
        {NULL, "code", 0},
        {NULL, "message", 0},
        {NULL, "simulated", 0},
        {NULL, "time", 0},
        {NULL, "cause", 0},
        {NULL, "job", 0},
        {NULL, "claim", 0},
        {NULL, "user", 0},
        {NULL, "by", 0},
        {NULL, "process", 0},
        {NULL, "pid", 0},
        {NULL, "index", 0},
        {NULL, "idle_ms", 0},
        {0},
    };
    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < all->n_events; i++) {
        const Pb__Event *event = all->events[i];
        table_duration(table, event->has_age_ms, event->age_ms);
        table_count(table, event->has_revision, event->revision);
        const char *texts[] = {event->node, event->gpu, event->kind, event->code, event->message};
        for (size_t t = 0; t < ARRAY_LEN(texts); t++)
            table_text(table, texts[t]);
        table_flag(table, event->simulated);
        const char *data[] = {event->time, event->cause, event->job,    event->claim,
                              event->user, event->by,    event->process};
        for (size_t t = 0; t < ARRAY_LEN(data); t++)
            table_text(table, data[t]);
        table_count(table, event->has_pid, event->pid);
        table_count(table, event->has_index, event->index);
        table_duration(table, event->has_idle_ms, event->idle_ms);
    }
    table_print(table, stdout);
}

bool command_events(struct invocation *call)
{
    mono_ns since = HOUR;
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter ||
        !flags_duration(call->flags, "since", MILLISECOND, 3650 * DAY, &since, call->err))
        return false;
    Pb__EventsRequest *request = PB_NEW(call->arena, events_request);
    request->nodes = filter->nodes;
    request->labels = filter->labels;
    PB_SET(request, since_ms, (uint64_t)(since / MILLISECOND));
    const Pb__EventsReply *all = list_events(call, request);
    if (!all || invocation_print_json(call, &all->base))
        return all != NULL;
    if (call->format == OUTPUT_CSV) {
        print_events_csv(call, all);
        return true;
    }

    for (size_t i = 0; i < all->n_events; i++)
        print_event(call->arena, all->events[i]);
    if (!all->n_events)
        puts("no events");
    if (all->covers_ms < request->since_ms)
        printf("only the last %s is known\n", format_duration_ms(call->arena, all->covers_ms));
    return true;
}
