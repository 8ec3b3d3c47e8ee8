/* The commands about the past: `report` and `history`. */
#include "cli/commands.h"

#include "base/text.h"
#include "base/units.h"
#include "cli/past_output.h"

#include <string.h>
#include <time.h>

#define PATIENCE (10 * SECOND) /* Reading a year of jobs takes longer than any live query. */
#define SHORTEST_GAP_SHOWN_MS 1000
#define SPARKLINE_BARS 32

static void be_patient(struct invocation *call)
{
    if (!flags_has(call->flags, "timeout") && call->timeout < PATIENCE)
        call->timeout = PATIENCE;
}

static char *flag_text(const struct invocation *call, const char *name)
{
    return arena_strdup(call->arena, flags_value(call->flags, name));
}

static unsigned hidden_unless(bool shown)
{
    return shown ? 0 : COLUMN_HIDDEN;
}

static void add_report_row(const struct invocation *call, struct table *table,
                           const Pb__ReportRow *row, bool by_job)
{
    bool text = call->format == OUTPUT_TEXT;
    table_text(table, row->day);
    table_text(table, text && by_job && !row->job ? "unclaimed" : row->job);
    const char *texts[] = {row->user, row->account, row->partition,
                           row->type, row->node,    row->name};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        table_text(table, texts[i]);
    table_count(table, true, row->jobs);
    past_amount_cell(call, table, true, row->gpu_hours);
    table_measure(table, true, row->measured_hours, "");
    table_measure(table, true, row->busy_hours, "");
    table_measure(table, row->has_mean_busy_percent, row->mean_busy_percent, "%");
    /* Where nothing was measured, no idle time is known, and that is not the same as none. */
    past_amount_cell(call, table, !text || row->has_mean_busy_percent, row->idle_hours);
    past_amount_cell(call, table, row->has_energy_kwh, row->energy_kwh);
    past_amount_cell(call, table, !text || row->unclaimed_hours > 0, row->unclaimed_hours);
    table_measure(table, row->has_capacity_hours, row->capacity_hours, "");
    table_measure(table, row->has_held_percent, row->held_percent, "%");
    table_measure(table, row->has_utilization_percent, row->utilization_percent, "%");
    table_text(table, row->start_time);
    table_text(table, row->end_time);
    table_flag(table, row->simulated);
}

static void print_report(const struct invocation *call, struct strings by,
                         const Pb__ReportReply *reply)
{
    bool text = call->format == OUTPUT_TEXT, by_job = strings_contain(by, "job");
    bool has_user =
        by_job || strings_contain(by, "user") || (reply->n_rows && reply->rows[0]->user);
    bool has_capacity =
        !has_user && !strings_contain(by, "account") && !strings_contain(by, "partition");
    const struct column columns[] = {
        {"DAY", "day", hidden_unless(strings_contain(by, "day"))},
        {"JOB", "job", hidden_unless(by_job)},
        {"USER", "user", hidden_unless(has_user)},
        {"ACCOUNT", "account", hidden_unless(strings_contain(by, "account") || (by_job && !text))},
        {"PARTITION", "partition",
         hidden_unless(strings_contain(by, "partition") || (by_job && !text))},
        {"TYPE", "type", COLUMN_SHRINKS | hidden_unless(strings_contain(by, "type"))},
        {"NODE", "node", hidden_unless(strings_contain(by, "node"))},
        {"NAME", "name", COLUMN_SHRINKS | COLUMN_OPTIONAL | hidden_unless(by_job)},
        {"JOBS", "jobs", COLUMN_RIGHT | hidden_unless(!by_job || !text)},
        {"GPU-HOURS", "gpu_hours", COLUMN_RIGHT},
        {NULL, "measured_hours", 0},
        {NULL, "busy_hours", 0},
        {"BUSY", "mean_busy_percent", COLUMN_RIGHT},
        {"IDLE HOURS", "idle_hours", COLUMN_RIGHT},
        {"KWH", "energy_kwh", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"UNCLAIMED", "unclaimed_hours",
         COLUMN_RIGHT | COLUMN_OPTIONAL | hidden_unless(!text || !(by_job || has_capacity))},
        {NULL, "capacity_hours", hidden_unless(has_capacity)},
        {"HELD", "held_percent", COLUMN_RIGHT | COLUMN_OPTIONAL | hidden_unless(has_capacity)},
        {"UTIL", "utilization_percent",
         COLUMN_RIGHT | COLUMN_OPTIONAL | hidden_unless(has_capacity)},
        {NULL, "start_time", hidden_unless(by_job)},
        {NULL, "end_time", hidden_unless(by_job)},
        {"SIMULATED", "simulated", COLUMN_OPTIONAL},
        {0},
    };
    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < reply->n_rows; i++)
        add_report_row(call, table, reply->rows[i], by_job);
    table_print(table, stdout);
}

/* Even a CSV must not pass for complete. */
static void print_gaps(struct arena *arena, const Pb__ReportReply *reply, FILE *out)
{
    if (reply->unrecorded_ms >= SHORTEST_GAP_SHOWN_MS)
        fprintf(out, "nothing was recorded for %s of the period, so some use may be missing\n",
                format_duration_ms(arena, reply->unrecorded_ms));
    if (reply->history_failure) {
        table_print_toned(
            out,
            arena_printf(arena,
                         "these totals are out of date, because the history is not recorded: %s",
                         reply->history_failure),
            TONE_BAD);
        fputc('\n', out);
    }
}

static void print_report_notes(struct arena *arena, const Pb__ReportReply *reply, bool by_day)
{
    const Pb__ReportRow *total = reply->total;
    if (!reply->n_rows)
        puts("no use is recorded in that period");
    if (reply->rows_left_out)
        printf("and %s\n", format_count(arena, reply->rows_left_out, "more row"));
    if (reply->has_measured_percent)
        printf("measured %g%% of the GPU-hours\n", reply->measured_percent);
    if (total && total->has_utilization_percent)
        printf("of the GPUs in service, %.0f%% were held; their utilization was %.0f%%\n",
               total->held_percent, total->utilization_percent);
    if (by_day && reply->n_rows && reply->time_zone)
        printf("days are in the time zone %s\n", reply->time_zone);
    if (reply->kept_since)
        printf("the history starts at %s\n", reply->kept_since);
}

bool command_report(struct invocation *call)
{
    Pb__ReportRequest *request = PB_NEW(call->arena, report_request);
    struct strings by = flags_list(call->flags, "by");
    if (!by.count)
        strings_add(call->arena, &by, "user");
    PB_ADD(call->arena, request, by, strings_join(call->arena, by, ","));
    request->since = flag_text(call, "since");
    request->until = flag_text(call, "until");
    request->sort = flag_text(call, "sort");
    if (flags_has(call->flags, "account"))
        request->accounts = strings_join(call->arena, flags_list(call->flags, "account"), ",");
    uint64_t limit = 0;
    if (!flags_count(call->flags, "limit", 1, UINT32_MAX, &limit, call->err))
        return false;
    request->has_limit = (request->limit = (uint32_t)limit) > 0;
    request->filter = invocation_filter(call);
    be_patient(call);
    const Pb__ReportReply *reply = request->filter ? ASK(call, REPORT, report, request) : NULL;
    if (!reply || invocation_print_json(call, &reply->base))
        return reply != NULL;
    print_report(call, by, reply);
    if (call->format == OUTPUT_TEXT)
        print_report_notes(call->arena, reply, strings_contain(by, "day"));
    print_gaps(call->arena, reply, call->format == OUTPUT_TEXT ? stdout : stderr);
    return true;
}

static void print_points(const struct invocation *call, const Pb__HistoryReply *reply)
{
    static const struct column columns[] = {
        {NULL, "id", 0},           {NULL, "node", 0},
        {NULL, "index", 0},        {NULL, "time", 0},
        {NULL, "busy_percent", 0}, {NULL, "memory_used_bytes", 0},
        {NULL, "power_watts", 0},  {NULL, "measured_percent", 0},
        {NULL, "simulated", 0},    {0},
    };
    struct table *table = table_new(call->arena, OUTPUT_CSV, columns);
    for (size_t s = 0; s < reply->n_series; s++) {
        const Pb__HistorySeries *series = reply->series[s];
        for (size_t i = 0; i < series->n_points; i++) {
            const Pb__HistoryPoint *point = series->points[i];
            table_text(table, series->id);
            table_text(table, series->node);
            table_count(table, series->has_index, series->index);
            table_text(table, point->time);
            table_measure(table, point->has_busy_percent, point->busy_percent, "");
            table_count(table, point->has_memory_used_bytes, point->memory_used_bytes);
            table_measure(table, point->has_power_watts, point->power_watts, "");
            table_measure(table, point->has_measured_percent, point->measured_percent, "");
            table_flag(table, series->simulated);
        }
    }
    table_print(table, stdout);
}

static int64_t milliseconds_of(const Pb__HistoryPoint *point)
{
    struct tm parts = {0};
    return point->time && strptime(point->time, "%FT%TZ", &parts) ? 1000 * timegm(&parts) : 0;
}

/* `first_ms` is the time of the first of the `count` bars. */
static void add_sparkline(struct arena *arena, struct table *table, const Pb__HistorySeries *series,
                          int64_t first_ms, int64_t step_ms, size_t count)
{
    int32_t percents[SPARKLINE_BARS];
    memset(percents, 0xff, sizeof(percents));
    const Pb__HistoryPoint *fullest = PB_NEW(arena, history_point), *last = fullest;
    for (size_t i = 0; i < series->n_points; i++) {
        last = series->points[i];
        size_t bar = (size_t)((milliseconds_of(last) - first_ms) / step_ms);
        if (bar < count && last->has_busy_percent && last->busy_percent <= 100)
            percents[bar] = (int32_t)last->busy_percent;
        if (last->has_memory_used_bytes && last->memory_used_bytes >= fullest->memory_used_bytes)
            fullest = last;
    }
    table_nodes(table, text_or(series->node, series->id), series->simulated);
    table_count(table, series->has_index, series->index);
    table_size(table, fullest->has_memory_used_bytes, fullest->memory_used_bytes);
    table_measure(table, last->has_busy_percent, last->busy_percent, "%");
    table_text(table, past_sparkline(arena, percents, count));
}

static void print_sparklines(const struct invocation *call, const Pb__HistoryReply *reply)
{
    static const struct column columns[] = {
        {"NODE", NULL, 0},
        {NULL, "simulated", 0},
        {"GPU", NULL, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"PEAK MEMORY", NULL, COLUMN_RIGHT},
        {"LAST", NULL, COLUMN_RIGHT},
        {"LOAD", NULL, COLUMN_OVERFLOWS},
        {0},
    };
    const Pb__HistoryPoint *first = NULL, *last = NULL;
    for (size_t i = 0; i < reply->n_series; i++) {
        const Pb__HistorySeries *series = reply->series[i];
        if (series->n_points &&
            (!first || milliseconds_of(*series->points) < milliseconds_of(first)))
            first = *series->points;
        if (series->n_points && (!last || milliseconds_of(series->points[series->n_points - 1]) >
                                              milliseconds_of(last)))
            last = series->points[series->n_points - 1];
    }
    if (!first || !last || !reply->step_ms) {
        puts("nothing is recorded of those GPUs in that period");
        return;
    }
    int64_t step_ms = (int64_t)reply->step_ms, first_ms = milliseconds_of(first);
    size_t count = (size_t)((milliseconds_of(last) - first_ms) / step_ms) + 1;
    struct table *table = table_new(call->arena, OUTPUT_TEXT, columns);
    for (size_t i = 0; i < reply->n_series; i++)
        add_sparkline(call->arena, table, reply->series[i], first_ms, step_ms,
                      count < SPARKLINE_BARS ? count : SPARKLINE_BARS);
    table_print(table, stdout);
    printf("a bar for each %s from %s; a dot is unknown\n",
           format_duration_ms(call->arena, reply->step_ms), first->time);
}

bool command_history(struct invocation *call)
{
    Pb__HistoryRequest *request = PB_NEW(call->arena, history_request);
    request->since = flag_text(call, "since");
    request->until = flag_text(call, "until");
    request->has_mean = request->mean = flags_has(call->flags, "mean");
    if (call->format == OUTPUT_TEXT)
        PB_SET(request, points, SPARKLINE_BARS);
    if (!(request->filter = invocation_filter(call)))
        return false;
    be_patient(call);
    Pb__HistoryReply all = {0}, *page;
    do {
        if (!(page = ASK(call, HISTORY, history, request)))
            return false;
        for (size_t i = 0; i < page->n_series; i++)
            PB_ADD(call->arena, &all, series, page->series[i]);
        /* Every page is to have the same steps, however long the pages take. */
        request->since = page->since;
        request->until = page->until;
    } while (NEXT_PAGE(call, request, page, all.n_series));
    PB_BORROW(page, &all, series);
    if (invocation_print_json(call, &page->base))
        return true;
    (call->format == OUTPUT_CSV ? print_points : print_sparklines)(call, page);
    return true;
}
