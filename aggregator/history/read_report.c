/* `report`. Whole days come from the daily totals where those have what is asked for. The rest,
 * such as a day that the period cuts, is added up job by job. */
#include "history/answers.h"
#include "history/calendar.h"

#define MAX_GROUPS 2000000 /* With a limit on the rows. They take 300 MB while they are sorted. */

struct tally {
    struct history_question *question;
    struct ledger_scan scan;
    struct use_report report;
    size_t most_groups;
    /* The runs of earlier days have been counted, so only those that are new on this one count. */
    bool counts_only_new;
};

static bool has_room(struct tally *tally)
{
    return tally->report.n_groups <= tally->most_groups ||
           FAIL(&tally->question->err, ERR_INVALID,
                "the report has over %zu rows; ask for a shorter period%s", tally->most_groups,
                tally->most_groups < MAX_GROUPS ? ", or give a limit" : "");
}

static struct report_group *find_group(struct tally *tally, struct report_key key, int64_t place_id)
{
    unsigned by = tally->report.by;
    const struct place_row *place =
        by & (BY_NODE | BY_TYPE) ? ledger_scan_place(&tally->scan, place_id) : NULL;
    key.node = place && by & BY_NODE ? place->node : NULL;
    key.type = place && by & BY_TYPE ? place->type : NULL;
    return report_find_group(&tally->report, &key);
}

static bool add_use(void *context, const struct use_row *row)
{
    struct tally *tally = context;
    struct use_report *report = &tally->report;
    const struct selection *selection = tally->scan.selection;
    struct use_sums sums = day_use_between(&row->use, selection->since, selection->until);
    bool is_job = row->owner->kind == USE_JOB || row->owner->kind == USE_CLAIM;
    if (!is_job && !sums.of[SUM_HELD_MS])
        return true;
    struct report_group *group = find_group(
        tally, (struct report_key){row->owner, .day = row->day, .run = row->run}, row->place);
    report_add(report, group, row->owner, &sums);
    report_add(report, &report->total, row->owner, &sums);
    bool counted = tally->counts_only_new && row->carried;
    if (is_job && (!counted || report->by & BY_DAY))
        report_count_run(report, group, row->run);
    if (is_job && !counted)
        report_count_run(report, &report->total, row->run);
    if (is_job && day_use_last(&row->use)->time > group->last_seen)
        group->last_seen = day_use_last(&row->use)->time;
    return has_room(tally);
}

/* The report's total always comes from the first level, where no job is counted twice. */
static void add_totals(struct tally *tally, int64_t day, enum total_level level, bool to_rows)
{
    struct use_report *report = &tally->report;
    struct history_file *file = tally->scan.file;
    sqlite3_stmt *row =
        SQL(file,
            "SELECT owner, place, jobs, new_jobs, held_ms, watched_ms, measured_ms, "
            "busy_ms, idle_ms, joules FROM total WHERE day = ? AND level = ?",
            SQL_NUMBER(day), SQL_NUMBER(level));
    while (sql_next(file, row) && has_room(tally)) {
        const struct use_owner *owner =
            ledger_scan_owner(&tally->scan, sqlite3_column_int64(row, 0));
        if (!owner)
            continue;
        struct use_sums sums;
        for (int i = 0; i < N_SUMS; i++)
            sums.of[i] = (uint64_t)sqlite3_column_int64(row, 4 + i);
        uint32_t jobs = (uint32_t)sqlite3_column_int64(row, tally->counts_only_new ? 3 : 2);
        if (level == TOTAL_BY_OWNER) {
            report_add(report, &report->total, owner, &sums);
            report->total.jobs += jobs;
        }
        struct report_group *group = to_rows
                                         ? find_group(tally, (struct report_key){owner, .day = day},
                                                      sqlite3_column_int64(row, 1))
                                         : NULL;
        report_add(report, group, owner, &sums);
        if (group)
            group->jobs += report->by & BY_DAY ? (uint32_t)sqlite3_column_int64(row, 2) : jobs;
    }
}

static void add_days(struct tally *tally)
{
    const struct selection *selection = tally->scan.selection;
    unsigned by = tally->report.by;
    struct day_rows days = ledger_scan_days(&tally->scan);
    if (by & BY_JOB || selection->jobs.count || selection->nodes || selection->types.count ||
        (by & BY_NODE && (by & (BY_OWNER | BY_TYPE) || tally->report.selects_owners))) {
        ledger_scan_uses(&tally->scan, days, add_use, tally);
        return;
    }
    enum total_level level = by & BY_NODE   ? TOTAL_BY_NODE
                             : by & BY_TYPE ? TOTAL_BY_TYPE
                                            : TOTAL_BY_OWNER;
    for (size_t i = 0; i < days.count && !tally->question->err.code; i++) {
        struct day_row *day = &days.items[i];
        tally->counts_only_new = i > 0;
        if (!day->whole) {
            ledger_scan_uses(&tally->scan, (struct day_rows){day, 1}, add_use, tally);
            continue;
        }
        add_totals(tally, day->number, level, true);
        if (level != TOTAL_BY_OWNER)
            add_totals(tally, day->number, TOTAL_BY_OWNER, false);
    }
}

static Pb__ReportRow *describe_row(struct tally *tally, const struct report_group *group)
{
    struct arena *arena = tally->report.arena;
    Pb__ReportRow *row = report_describe(&tally->report, group);
    if (tally->report.by & BY_DAY)
        row->day = calendar_format_day(arena, group->key.day);
    struct run_row run;
    if (tally->report.by & BY_JOB && ledger_scan_run(&tally->scan, group->key.run, &run) &&
        run.job) {
        row->job = (char *)run.job;
        row->name = (char *)run.name;
        row->start_time = calendar_format_time(arena, run.start);
        if (run.state != RUN_RUNNING)
            row->end_time = calendar_format_time(
                arena, run.end > group->last_seen ? run.end : group->last_seen);
    }
    return row;
}

static void describe_period(struct tally *tally, Pb__ReportReply *reply)
{
    const struct history_question *question = tally->question;
    const struct selection *selection = tally->scan.selection;
    struct arena *arena = question->arena;
    wall_ms first = SQL_GET(tally->scan.file, question->now, "SELECT min(first_ms) FROM day");
    reply->since = calendar_format_time(arena, selection->since);
    reply->until = calendar_format_time(arena, selection->until == INT64_MAX ? question->now
                                                                             : selection->until);
    reply->kept_since = first > selection->since ? calendar_format_time(arena, first) : NULL;
    reply->time_zone = calendar_zone(arena, question->now);
    PB_SET(reply, age_ms, question->age_ms);
}

static int64_t overlap_ms(const struct selection *selection, wall_ms from, wall_ms to)
{
    from = from > selection->since ? from : selection->since;
    to = to < selection->until ? to : selection->until;
    return to > from ? to - from : 0;
}

/* What began and ended in a gap is in no total. While a gap lasts, neither is the time of what runs
 * on, so nobody can say how much was measured. */
static void describe_gaps(struct tally *tally, Pb__ReportReply *reply)
{
    const struct history_question *question = tally->question;
    const struct selection *selection = tally->scan.selection;
    struct history_file *file = tally->scan.file;
    wall_ms last = INT64_MAX;
    int64_t gaps_ms = 0;
    for (sqlite3_stmt *row = SQL(file, "SELECT from_ms, to_ms FROM recorded ORDER BY id");
         sql_next(file, row); last = sqlite3_column_int64(row, 1))
        gaps_ms += overlap_ms(selection, last, sqlite3_column_int64(row, 0));
    if (question->failure && (last > question->now || selection->until > last)) {
        gaps_ms += overlap_ms(selection, last, question->now);
        reply->history_failure = (char *)question->failure;
        reply->has_measured_percent = false;
    }
    if (gaps_ms)
        PB_SET(reply, unrecorded_ms, (uint64_t)gaps_ms);
}

void read_report(struct reading *reading)
{
    struct history_question *question = reading->question;
    const Pb__ReportRequest *request = question->request->report;
    struct arena *arena = question->arena;
    struct selection selection;
    struct tally tally = {question,
                          {&reading->ledger, arena, .selection = &selection},
                          {.arena = arena},
                          .most_groups = request->limit ? MAX_GROUPS : REPORT_MAX_ROWS};
    struct use_report *report = &tally.report;
    size_t sort_by;
    if (!report_read_request(arena, request, &report->by, &sort_by, &question->err) ||
        !selection_read(question, request->filter, request->since, request->until, 7, &selection,
                        &question->err))
        return;
    selection.accounts = hash_map_of_words(arena, request->accounts);
    /* Each row then says whose it is, so that nobody takes it for all of an account's use. */
    bool own = question->only_user && (report->by & BY_OWNER || selection_names_owners(&selection));
    if (own) {
        selection_keep_to_caller(&selection, question);
        report->by |= BY_USER;
    }
    report->selects_owners = selection_names_owners(&selection);
    add_days(&tally);
    if (own && !report->n_groups && !(request->filter && request->filter->users))
        error_set(&question->err, ERR_REFUSED,
                  "this site hides users and jobs from readers, and none of this use is yours");
    if (question->err.code || reading->ledger.err.code)
        return;

    Pb__ReportReply *reply = question->reply->report = PB_NEW(arena, report_reply);
    report_sort(report, sort_by);
    for (size_t i = 0; i < report->n_groups && (!request->limit || i < request->limit); i++)
        PB_ADD(arena, reply, rows, describe_row(&tally, report->groups[i]));
    if (report->n_groups > reply->n_rows)
        PB_SET(reply, rows_left_out, (uint32_t)(report->n_groups - reply->n_rows));
    reply->total = report_describe(report, &report->total);
    reply->has_measured_percent =
        use_percent(&report->total.sums, SUM_MEASURED_MS, SUM_HELD_MS, &reply->measured_percent);
    describe_period(&tally, reply);
    describe_gaps(&tally, reply);
}
