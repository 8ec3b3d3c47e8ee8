#include "history/ledger_scan.h"

#include "base/text.h"
#include "gres/hostlist.h"
#include "gres/record.h"
#include "history/calendar.h"

#define USE_COLUMNS "SELECT day, place, run, gpu, owner, carried, sums FROM use "
#define RUN_COLUMNS "SELECT id, job, name, owner, state, start_ms, end_ms FROM run "

bool selection_read(const struct history_question *question, const Pb__Filter *filter,
                    const char *since, const char *until, int usual_days, struct selection *out,
                    struct error *err)
{
    struct arena *arena = question->arena;
    filter = filter ? filter : PB_NEW(arena, filter);
    *out = (struct selection){
        .until = INT64_MAX,
        .types = strings_split(arena, gres_type_of_model(arena, filter->type), ","),
        .jobs = strings_split(arena, filter->jobs, ","),
        .users = hash_map_of_words(arena, filter->users),
        .partitions = hash_map_of_words(arena, filter->partitions)};
    if (filter->nodes && !(out->nodes = hostlist_parse(arena, filter->nodes, err)))
        return false;
    if (since && !calendar_parse(since, question->now, &out->since, err))
        return FAIL_WITHIN(err, "since");
    if (until && !calendar_parse(until, question->now, &out->until, err))
        return FAIL_WITHIN(err, "until");
    wall_ms end = out->until < question->now ? out->until : question->now;
    if (!since && usual_days && end > usual_days * MS_PER_DAY)
        out->since = end - usual_days * MS_PER_DAY;
    /* The past can be asked about up to now, but not from later on. */
    return (out->since < out->until && out->since <= question->now) ||
           FAIL(err, ERR_INVALID, "the period is empty: since (%s) must be before %s (%s)",
                calendar_format_time(arena, out->since), end == out->until ? "until" : "now",
                calendar_format_time(arena, end));
}

bool selection_names_owners(const struct selection *selection)
{
    return selection->users.count || selection->accounts.count || selection->partitions.count ||
           selection->jobs.count;
}

bool selection_takes_type(const struct selection *selection, const char *type)
{
    for (size_t i = 0; i < selection->types.count; i++)
        if (text_has_words(type, selection->types.items[i]))
            return true;
    return !selection->types.count;
}

void selection_keep_to_caller(struct selection *selection, const struct history_question *question)
{
    if (!question->only_user)
        return;
    selection->users = (struct hash_map){0};
    hash_map_put(question->arena, &selection->users, hash_text(0, question->only_user), NULL);
}

static bool is_listed(const struct hash_map *words, const char *word)
{
    return !words->count || (word && hash_map_has(words, hash_text(0, word)));
}

/* Row numbers are small and dense, and a hash_map needs its keys spread. */
static uint64_t key_of(int64_t id)
{
    uint64_t key = (uint64_t)id * 0x9e3779b97f4a7c15;
    return key << 32 | key >> 32;
}

/* Whether the row is there. One that another refers to is missing only from a damaged file. */
static bool find_row(struct ledger_scan *scan, sqlite3_stmt *rows)
{
    if (sql_next(scan->file, rows))
        return true;
    history_file_note_damage(scan->file, "a row refers to one that is missing");
    return false;
}

/* Use under a number goes to the name of that uid, unless it has had several. */
static const char *find_name(struct ledger_scan *scan, const char *user)
{
    if (!user || user[strspn(user, "0123456789")])
        return user;
    sqlite3_stmt *row =
        SQL(scan->file, "SELECT min(user), count(*) FROM login WHERE uid = ?", sql_text(user));
    return sql_next(scan->file, row) && sqlite3_column_int(row, 1) == 1
               ? sql_column_text(scan->arena, row, 0)
               : user;
}

const struct use_owner *ledger_scan_owner(struct ledger_scan *scan, int64_t id)
{
    if (hash_map_has(&scan->owners, key_of(id)))
        return hash_map_get(&scan->owners, key_of(id));
    const struct selection *selection = scan->selection;
    sqlite3_stmt *row = SQL(
        scan->file, "SELECT kind, simulated, user, account, partition_name FROM owner WHERE id = ?",
        SQL_NUMBER(id));
    if (!find_row(scan, row))
        return NULL;
    struct use_owner *owner = ARENA_NEW(scan->arena, struct use_owner);
    *owner = (struct use_owner){sqlite3_column_int(row, 0), sqlite3_column_int(row, 1),
                                sql_column_text(scan->arena, row, 2),
                                sql_column_text(scan->arena, row, 3),
                                sql_column_text(scan->arena, row, 4)};
    if (owner->kind == USE_UNCLAIMED && !owner->simulated)
        owner->user = find_name(scan, owner->user);
    if (!is_listed(&selection->users, owner->user) ||
        !is_listed(&selection->accounts, owner->account) ||
        !is_listed(&selection->partitions, owner->partition))
        owner = NULL;
    hash_map_put(scan->arena, &scan->owners, key_of(id), owner);
    return owner;
}

static const struct place_row *keep_place(struct ledger_scan *scan, sqlite3_stmt *row)
{
    const struct selection *selection = scan->selection;
    struct place_row *place = ARENA_NEW(scan->arena, struct place_row);
    *place = (struct place_row){sql_column_text(scan->arena, row, 1),
                                sql_column_text(scan->arena, row, 2)};
    if ((selection->nodes && !(place->node && hostlist_contains(selection->nodes, place->node))) ||
        !selection_takes_type(selection, place->type))
        place = NULL;
    hash_map_put(scan->arena, &scan->places, key_of(sqlite3_column_int64(row, 0)), place);
    return place;
}

const struct place_row *ledger_scan_place(struct ledger_scan *scan, int64_t id)
{
    if (hash_map_has(&scan->places, key_of(id)))
        return hash_map_get(&scan->places, key_of(id));
    sqlite3_stmt *row =
        SQL(scan->file, "SELECT id, node, type FROM place WHERE id = ?", SQL_NUMBER(id));
    return find_row(scan, row) ? keep_place(scan, row) : NULL;
}

struct gpu_label ledger_scan_gpu(struct ledger_scan *scan, const struct use_row *row)
{
    struct gpu_label *label = hash_map_get(&scan->gpus, key_of(row->gpu));
    if (!label) {
        label = ARENA_NEW(scan->arena, struct gpu_label);
        sqlite3_stmt *gpu =
            SQL(scan->file, "SELECT node, device, gpu_index, memory_bytes FROM gpu WHERE id = ?",
                SQL_NUMBER(row->gpu));
        if (find_row(scan, gpu))
            *label = (struct gpu_label){
                sql_column_text(scan->arena, gpu, 0), sql_column_text(scan->arena, gpu, 1), NULL,
                sqlite3_column_int64(gpu, 2), (uint64_t)sqlite3_column_int64(gpu, 3)};
        label->node = text_or(label->node, "");
        label->device = text_or(label->device, "");
        hash_map_put(scan->arena, &scan->gpus, key_of(row->gpu), label);
    }
    const struct place_row *place = ledger_scan_place(scan, row->place);
    label->type = place ? place->type : NULL;
    return *label;
}

static bool read_run(struct ledger_scan *scan, sqlite3_stmt *row, struct run_row *out)
{
    *out = (struct run_row){
        sqlite3_column_int64(row, 0),         sql_column_text(scan->arena, row, 1),
        sql_column_text(scan->arena, row, 2), ledger_scan_owner(scan, sqlite3_column_int64(row, 3)),
        sqlite3_column_int(row, 4),           sqlite3_column_int64(row, 5),
        sqlite3_column_int64(row, 6)};
    return out->owner != NULL;
}

bool ledger_scan_run(struct ledger_scan *scan, int64_t id, struct run_row *out)
{
    sqlite3_stmt *row = SQL(scan->file, RUN_COLUMNS "WHERE id = ?", SQL_NUMBER(id));
    return find_row(scan, row) && read_run(scan, row, out);
}

struct run_rows ledger_scan_runs_named(struct ledger_scan *scan, const char *id)
{
    /* The ranges have the tasks "17_3" and the parts "17+1" of the job "17". */
    bool is_number = !id[strspn(id, "0123456789")];
    sqlite3_stmt *rows =
        SQL(scan->file,
            RUN_COLUMNS
            "WHERE id IN (SELECT id FROM run WHERE job = ?1 "
            "UNION ALL SELECT id FROM run WHERE raw_id = ?1 "
            "UNION ALL SELECT id FROM run WHERE ?2 AND job > ?1 || '_' AND job < ?1 || '`' "
            "UNION ALL SELECT id FROM run WHERE ?2 AND job > ?1 || '+' AND job < ?1 || ',') "
            "ORDER BY id DESC",
            sql_text(id), SQL_NUMBER(is_number));
    struct run_rows runs = {0};
    for (struct run_row run; sql_next(scan->file, rows);)
        if (read_run(scan, rows, &run) && run.job)
            ARENA_APPEND(scan->arena, runs.items, runs.count, run);
    return runs;
}

struct day_rows ledger_scan_days(struct ledger_scan *scan)
{
    sqlite3_stmt *rows =
        SQL(scan->file,
            "SELECT day, first_ms >= ?1 AND last_ms <= ?2 FROM day "
            "WHERE last_ms > ?1 AND first_ms < ?2 ORDER BY day",
            SQL_NUMBER(scan->selection->since), SQL_NUMBER(scan->selection->until));
    struct day_rows days = {0};
    while (sql_next(scan->file, rows))
        ARENA_APPEND(scan->arena, days.items, days.count,
                     (struct day_row){sqlite3_column_int64(rows, 0), sqlite3_column_int(rows, 1)});
    return days;
}

static bool visit_rows(struct ledger_scan *scan, sqlite3_stmt *rows, use_visitor *visit,
                       void *context)
{
    const struct selection *selection = scan->selection;
    bool selects_places = selection->nodes || selection->types.count;
    struct use_row row;
    while (sql_next(scan->file, rows)) {
        row.owner = ledger_scan_owner(scan, sqlite3_column_int64(rows, 4));
        row.place = sqlite3_column_int64(rows, 1);
        if (!row.owner || (selects_places && !ledger_scan_place(scan, row.place)))
            continue;
        struct bytes sums = sql_column_blob(rows, 6);
        if (!(scan->whole_curves
                  ? day_use_decode(sums, WHOLE_CURVE, &row.use)
                  : day_use_decode(sums, selection->since, selection->until, &row.use))) {
            history_file_note_damage(scan->file, "a job's sums cannot be read");
            break;
        }
        if (day_use_last(&row.use)->time <= selection->since ||
            row.use.points->time >= selection->until)
            continue;
        row.day = sqlite3_column_int64(rows, 0);
        row.run = sqlite3_column_int64(rows, 2);
        row.gpu = sqlite3_column_int64(rows, 3);
        row.carried = sqlite3_column_int(rows, 5);
        if (!visit(context, &row))
            return false;
    }
    return !scan->file->err.code;
}

static bool visit_run(struct ledger_scan *scan, int64_t run, int64_t first_day, int64_t last_day,
                      use_visitor *visit, void *context)
{
    return visit_rows(scan,
                      SQL(scan->file,
                          USE_COLUMNS "INDEXED BY use_by_run WHERE run = ? AND day BETWEEN ? AND ?",
                          SQL_NUMBER(run), SQL_NUMBER(first_day), SQL_NUMBER(last_day)),
                      visit, context);
}

bool ledger_scan_uses_of_run(struct ledger_scan *scan, int64_t run, use_visitor *visit,
                             void *context)
{
    return visit_run(scan, run, INT64_MIN, INT64_MAX, visit, context);
}

void ledger_scan_latest_uses(struct ledger_scan *scan, int64_t run, int64_t first_day,
                             use_visitor *visit, void *context)
{
    visit_rows(scan,
               SQL(scan->file,
                   USE_COLUMNS "INDEXED BY use_by_run WHERE run = ? AND day >= ? ORDER BY day DESC",
                   SQL_NUMBER(run), SQL_NUMBER(first_day)),
               visit, context);
}

static void scan_by_job(struct ledger_scan *scan, int64_t first_day, int64_t last_day,
                        use_visitor *visit, void *context)
{
    struct hash_map seen = {0};
    for (size_t i = 0; i < scan->selection->jobs.count; i++) {
        struct run_rows runs = ledger_scan_runs_named(scan, scan->selection->jobs.items[i]);
        for (const struct run_row *run = runs.items; run < runs.items + runs.count; run++)
            if (hash_map_put(scan->arena, &seen, key_of(run->id), NULL) &&
                !visit_run(scan, run->id, first_day, last_day, visit, context))
                return;
    }
}

static void scan_by_user(struct ledger_scan *scan, int64_t first_day, int64_t last_day,
                         use_visitor *visit, void *context)
{
    for (sqlite3_stmt *owners = SQL(scan->file, "SELECT id, user, kind FROM owner");
         sql_next(scan->file, owners);) {
        if (sqlite3_column_int(owners, 2) == USE_UNCLAIMED
                ? !ledger_scan_owner(scan, sqlite3_column_int64(owners, 0))
                : !is_listed(&scan->selection->users, (const char *)sqlite3_column_text(owners, 1)))
            continue;
        sqlite3_stmt *runs =
            SQL(scan->file,
                "SELECT id FROM run INDEXED BY run_by_owner WHERE owner = ? AND last_day >= ? AND "
                "first_day <= ?",
                SQL_NUMBER(sqlite3_column_int64(owners, 0)), SQL_NUMBER(first_day),
                SQL_NUMBER(last_day));
        while (sql_next(scan->file, runs))
            if (!visit_run(scan, sqlite3_column_int64(runs, 0), first_day, last_day, visit,
                           context))
                return;
    }
}

static void scan_by_place(struct ledger_scan *scan, struct day_rows days, use_visitor *visit,
                          void *context)
{
    int64_t *ids = NULL;
    size_t count = 0;
    for (sqlite3_stmt *row = SQL(scan->file, "SELECT id, node, type FROM place ORDER BY id");
         sql_next(scan->file, row);)
        if (keep_place(scan, row))
            ARENA_APPEND(scan->arena, ids, count, sqlite3_column_int64(row, 0));
    for (size_t i = 0; i < days.count * count; i++)
        if (!visit_rows(scan,
                        SQL(scan->file, USE_COLUMNS "WHERE day = ? AND place = ?",
                            SQL_NUMBER(days.items[i / count].number), SQL_NUMBER(ids[i % count])),
                        visit, context))
            return;
}

void ledger_scan_uses(struct ledger_scan *scan, struct day_rows days, use_visitor *visit,
                      void *context)
{
    const struct selection *selection = scan->selection;
    if (!days.count)
        return;
    int64_t first_day = days.items->number, last_day = days.items[days.count - 1].number;
    if (selection->jobs.count)
        scan_by_job(scan, first_day, last_day, visit, context);
    else if (selection->users.count)
        scan_by_user(scan, first_day, last_day, visit, context);
    else if (selection->nodes || selection->types.count)
        scan_by_place(scan, days, visit, context);
    else
        visit_rows(scan,
                   SQL(scan->file, USE_COLUMNS "WHERE day BETWEEN ? AND ?", SQL_NUMBER(first_day),
                       SQL_NUMBER(last_day)),
                   visit, context);
}
