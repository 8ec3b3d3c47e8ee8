#include "history/ledger.h"

#include "base/text.h"
#include "history/calendar.h"

#define SAME_START_MS 3000 /* A scheduler gives a job's run time in whole seconds. */
#define ROWS_PER_REMOVAL 1000

/* A run is one start of a job or claim. Each user's unclaimed use is one endless run with no job,
 * and so is the capacity. A row of `use` is a struct day_use. It is keyed by place, because nodes
 * are recorded in turn, and then each needs just one page written. `recorded` has the spans of
 * time, in the order of writing, in which no record was lost. `login` has the names that were seen
 * for each uid. */
const struct file_format ledger_format = {
    "ledger.db", 1,
    "CREATE TABLE day (day INTEGER PRIMARY KEY, first_ms, last_ms);"
    "CREATE TABLE owner (id INTEGER PRIMARY KEY, user, account, partition_name, kind, simulated,"
    "  UNIQUE (user, account, partition_name, kind, simulated));"
    "CREATE TABLE place (id INTEGER PRIMARY KEY, node, type, UNIQUE (node, type));"
    "CREATE TABLE gpu (id INTEGER PRIMARY KEY, node, device, gpu_index, memory_bytes,"
    "  UNIQUE (node, device));"
    "CREATE TABLE run (id INTEGER PRIMARY KEY, job, raw_id, run_key, owner INTEGER, name, state,"
    "  start_ms, end_ms, first_day INTEGER, last_day INTEGER);"
    "CREATE INDEX run_by_job ON run (job);"
    "CREATE INDEX run_by_raw_id ON run (raw_id) WHERE raw_id IS NOT NULL;"
    "CREATE INDEX run_by_owner ON run (owner);"
    "CREATE INDEX run_by_last_day ON run (last_day);"
    "CREATE INDEX run_running ON run (id) WHERE state = 0;"
    "CREATE TABLE use (day INTEGER, place INTEGER, run INTEGER, gpu INTEGER, owner, carried, age_ms,"
    "  sums, PRIMARY KEY (day, place, run, gpu)) WITHOUT ROWID;"
    "CREATE INDEX use_by_run ON use (run, day, gpu);"
    "CREATE TABLE total (day INTEGER, level, owner, place, jobs, new_jobs, held_ms, watched_ms,"
    "  measured_ms, busy_ms, idle_ms, joules, PRIMARY KEY (day, level, owner, place)) WITHOUT ROWID;"
    "CREATE TABLE recorded (id INTEGER PRIMARY KEY, from_ms, to_ms);"
    "CREATE TABLE login (uid TEXT, user TEXT, PRIMARY KEY (uid, user)) WITHOUT ROWID"};

struct run {
    int64_t id, owner, key, first_day, last_day;
    enum run_state state;
    wall_ms start;
    bool nameless; /* A pod's claim can be seen before the pod. */
};

/* What a batch adds to one row of `total`. */
struct total {
    struct total_key {
        int64_t day, level, owner, place;
    } key;
    uint64_t jobs, new_jobs;
    struct use_sums sums;
    wall_ms first, last;
};

struct entry {
    struct history_file *file;
    struct row_ids *ids;
    struct arena *arena;
    struct hash_map by_key;
    struct total **totals;
    size_t n_totals;
    struct calendar_day day; /* The last that was needed. */

    /* These are about the record that is being entered. */
    const struct use_record *record;
    struct run run;
    int64_t place, gpu;
    int64_t loaded_day, age_ms; /* Of `use`. The first is INT64_MIN if there is none yet. */
    struct day_use use;
};

int64_t *row_ids_slot(struct row_ids *ids, uint64_t key)
{
    int64_t *slot = hash_map_get(&ids->map, key);
    if (!slot) {
        ids->arena = ids->arena ? ids->arena : arena_new();
        slot = ARENA_NEW(ids->arena, int64_t);
        hash_map_put(ids->arena, &ids->map, key, slot);
    }
    return slot;
}

void row_ids_clear(struct row_ids *ids)
{
    arena_free(ids->arena);
    *ids = (struct row_ids){0};
}

static int64_t find_owner(struct entry *entry, const struct use_owner *owner)
{
    uint64_t key = hash_text(hash_number(owner->simulated, owner->kind), owner->user);
    int64_t *id =
        row_ids_slot(entry->ids, hash_text(hash_text(key, owner->account) * 3, owner->partition));
    if (*id)
        return *id;
    const struct sql_value values[] = {sql_text(owner->user), sql_text(owner->account),
                                       sql_text(owner->partition), SQL_NUMBER(owner->kind),
                                       SQL_NUMBER(owner->simulated)};
    struct history_file *file = entry->file;
    sql_next(file,
             SQL_WITH(file, "INSERT OR IGNORE INTO owner VALUES (NULL, ?, ?, ?, ?, ?)", values));
    return *id = sql_first(file,
                           SQL_WITH(file,
                                    "SELECT id FROM owner WHERE (user, account, partition_name, "
                                    "kind, simulated) = (?, ?, ?, ?, ?)",
                                    values),
                           0);
}

/* An agent gives a number for a user whose name it has not found yet, or cannot find. */
static void note_login(struct entry *entry, const char *uid, const char *user)
{
    if (!uid || !user || text_equal(uid, user))
        return;
    int64_t *noted = row_ids_slot(entry->ids, hash_text(hash_text('l', uid) * 3, user));
    if (!*noted)
        SQL_RUN(entry->file, "INSERT OR IGNORE INTO login VALUES (?, ?)", sql_text(uid),
                sql_text(user));
    *noted = 1;
}

static int64_t find_place(struct entry *entry, const char *node, const char *type)
{
    int64_t *id = row_ids_slot(entry->ids, hash_text(hash_text('p', node) * 3, type));
    if (*id)
        return *id;
    SQL_RUN(entry->file, "INSERT OR IGNORE INTO place VALUES (NULL, ?, ?)", sql_text(node),
            sql_text(type));
    return *id = SQL_GET(entry->file, 0, "SELECT id FROM place WHERE node = ? AND type = ?",
                         sql_text(node), sql_text(type));
}

static int64_t find_gpu(struct entry *entry, const struct gpu_label *gpu)
{
    uint64_t key = hash_number(gpu->memory_bytes, (uint64_t)gpu->index);
    int64_t *id = row_ids_slot(entry->ids, hash_text(hash_text(key, gpu->node), gpu->device));
    if (*id)
        return *id;
    SQL_RUN(entry->file,
            "INSERT INTO gpu VALUES (NULL, ?1, ?2, ?3, ?4) ON CONFLICT (node, device) DO UPDATE "
            "SET gpu_index = ?3, memory_bytes = ?4",
            sql_text(gpu->node), sql_text(gpu->device), SQL_NUMBER(gpu->index),
            SQL_NUMBER(gpu->memory_bytes));
    return *id = SQL_GET(entry->file, 0, "SELECT id FROM gpu WHERE node = ? AND device = ?",
                         sql_text(gpu->node), sql_text(gpu->device));
}

static bool read_use(struct entry *entry, sqlite3_stmt *rows, struct day_use *out)
{
    if (!sql_next(entry->file, rows))
        return false;
    if (day_use_decode(sql_column_blob(rows, 0), WHOLE_CURVE, out))
        return true;
    history_file_note_damage(entry->file, "a job's sums cannot be read");
    return false;
}

/* An id can come again, for a requeued job or for a new one. */
static bool is_same_run(struct entry *entry, const struct run *run)
{
    const struct use_record *record = entry->record;
    wall_ms start = record->from - record->age_ms;
    bool same_start = llabs(start - run->start) <= SAME_START_MS;
    if (record->run_key)
        return (int64_t)record->run_key == run->key ||
               (same_start && (!record->first || run->state != RUN_ENDED));
    if (!record->first || same_start)
        return true;
    struct day_use latest;
    return run->state != RUN_ENDED &&
           read_use(entry,
                    SQL(entry->file, "SELECT sums FROM use WHERE run = ? ORDER BY day DESC",
                        SQL_NUMBER(run->id)),
                    &latest) &&
           start < day_use_last(&latest)->time;
}

static struct run find_run(struct entry *entry)
{
    struct history_file *file = entry->file;
    const struct use_record *record = entry->record;
    int64_t owner = find_owner(entry, &record->owner);
    sqlite3_stmt *rows =
        record->job
            ? SQL(file,
                  "SELECT run.id, owner, run_key, first_day, last_day, state, start_ms, "
                  "run.name = '' FROM run "
                  "CROSS JOIN owner ON owner.id = owner WHERE job = ? AND user = ? AND kind = ? "
                  "AND simulated = ? ORDER BY run.id DESC",
                  sql_text(record->job), sql_text(record->owner.user),
                  SQL_NUMBER(record->owner.kind), SQL_NUMBER(record->owner.simulated))
            : SQL(file,
                  "SELECT id, owner, run_key, first_day, last_day, state, start_ms, 0 FROM run "
                  "WHERE owner = ?",
                  SQL_NUMBER(owner));
    /* The end of a requeued job's run on one node can come after the next run's start on another.
     */
    for (int tried = 0; tried < 2 && sql_next(file, rows); tried++) {
        struct run run = {sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1),
                          sqlite3_column_int64(rows, 2), sqlite3_column_int64(rows, 3),
                          sqlite3_column_int64(rows, 4), sqlite3_column_int(rows, 5),
                          sqlite3_column_int64(rows, 6), sqlite3_column_int(rows, 7)};
        if (!record->job || is_same_run(entry, &run))
            return run;
    }
    struct run run = {0,
                      owner,
                      (int64_t)record->run_key,
                      INT32_MAX,
                      INT32_MIN,
                      RUN_RUNNING,
                      .start = record->from - record->age_ms};
    SQL_RUN(file, "INSERT INTO run VALUES (NULL, ?1, nullif(?2, ?1), ?, ?, ?, 0, ?6, ?6, ?, ?)",
            sql_text(record->job), sql_text(text_or(record->raw_id, record->job)),
            SQL_NUMBER(run.key), SQL_NUMBER(owner), sql_text(record->name), SQL_NUMBER(run.start),
            SQL_NUMBER(run.first_day), SQL_NUMBER(run.last_day));
    run.id = sqlite3_last_insert_rowid(file->db);
    return run;
}

/* Returns the day that has this time, and makes `entry->use` the record's use on that day. */
static struct calendar_day load_use(struct entry *entry, wall_ms time)
{
    if (time < entry->day.start || time >= entry->day.end)
        entry->day = calendar_day_of(time);
    if (entry->loaded_day == entry->day.number)
        return entry->day;
    entry->loaded_day = entry->day.number;
    sqlite3_stmt *rows =
        SQL(entry->file, "SELECT sums, age_ms FROM use WHERE (day, place, run, gpu) = (?, ?, ?, ?)",
            SQL_NUMBER(entry->loaded_day), SQL_NUMBER(entry->place), SQL_NUMBER(entry->run.id),
            SQL_NUMBER(entry->gpu));
    bool found = read_use(entry, rows, &entry->use);
    entry->age_ms = found ? sqlite3_column_int64(rows, 1) : -1;
    entry->use.n_points = found ? entry->use.n_points : 0;
    entry->use.card = found ? entry->use.card : (struct card_sums){0};
    sqlite3_reset(rows);
    return entry->day;
}

/* Whether a new row of `use` is the run's first in what a row of `total` sums up. */
static bool is_first_in_total(struct entry *entry, enum total_level level)
{
    const struct gpu_label *gpu = &entry->record->gpu;
    struct sql_value run = SQL_NUMBER(entry->run.id), day = SQL_NUMBER(entry->loaded_day);
    if (entry->loaded_day < entry->run.first_day || entry->loaded_day > entry->run.last_day)
        return true;
    if (level == TOTAL_BY_NODE)
        return !SQL_GET(entry->file, 0,
                        "SELECT 1 FROM place CROSS JOIN use ON place = place.id "
                        "WHERE run = ? AND day = ? AND node = ?",
                        run, day, sql_text(gpu->node));
    return !SQL_GET(entry->file, 0,
                    "SELECT 1 FROM use CROSS JOIN place ON place = place.id "
                    "WHERE run = ? AND day = ? AND (? OR type = ?)",
                    run, day, SQL_NUMBER(level == TOTAL_BY_OWNER), sql_text(gpu->type));
}

static void widen_day(struct history_file *file, const struct total *total)
{
    SQL_RUN(file,
            "INSERT INTO day VALUES (?1, ?2, ?3) ON CONFLICT (day) DO UPDATE "
            "SET first_ms = min(first_ms, ?2), last_ms = max(last_ms, ?3)",
            SQL_NUMBER(total->key.day), SQL_NUMBER(total->first), SQL_NUMBER(total->last));
}

static void add_to_totals(struct entry *entry, wall_ms from, wall_ms to,
                          const struct use_sums *sums)
{
    const struct use_record *record = entry->record;
    struct use_owner anybody = {record->owner.kind, .simulated = record->owner.simulated};
    int64_t day = entry->loaded_day;
    const struct total_key keys[] = {
        {day, TOTAL_BY_OWNER, entry->run.owner, 0},
        {day, TOTAL_BY_TYPE, entry->run.owner, find_place(entry, NULL, record->gpu.type)},
        {day, TOTAL_BY_NODE, find_owner(entry, &anybody),
         find_place(entry, record->gpu.node, NULL)}};
    for (size_t level = 0; level < ARRAY_LEN(keys); level++) {
        uint64_t hash = hash_bytes(0, &keys[level], sizeof(keys[level]));
        struct total *total = hash_map_get(&entry->by_key, hash);
        if (!total) {
            total = ARENA_NEW(entry->arena, struct total);
            *total = (struct total){keys[level], .first = from, .last = to};
            hash_map_put(entry->arena, &entry->by_key, hash, total);
            ARENA_APPEND(entry->arena, entry->totals, entry->n_totals, total);
            if (level == TOTAL_BY_OWNER)
                widen_day(entry->file, total);
        }
        use_sums_add(&total->sums, sums);
        total->first = from < total->first ? from : total->first;
        total->last = to > total->last ? to : total->last;
        bool counts = record->job && !entry->use.n_points && is_first_in_total(entry, level);
        total->jobs += counts;
        total->new_jobs += counts && day <= entry->run.first_day;
    }
}

static void save_use(struct entry *entry, bool is_new)
{
    const struct use_record *record = entry->record;
    uint8_t buffer[DAY_USE_MAX_BYTES];
    entry->use.shares = record->shares;
    entry->age_ms = record->age_ms + record->to - record->from;
    const struct sql_value values[] = {
        SQL_NUMBER(entry->loaded_day), SQL_NUMBER(entry->place),
        SQL_NUMBER(entry->run.id),     SQL_NUMBER(entry->gpu),
        SQL_NUMBER(entry->age_ms),     SQL_BLOB(day_use_encode(&entry->use, buffer)),
        SQL_NUMBER(entry->run.owner),  SQL_NUMBER(entry->loaded_day > entry->run.first_day)};
    sql_next(entry->file,
             SQL_WITH(entry->file,
                      is_new ? "INSERT INTO use VALUES (?1, ?2, ?3, ?4, ?7, ?8, ?5, ?6)"
                             : "UPDATE use SET age_ms = ?5, sums = ?6 "
                               "WHERE (day, place, run, gpu) = (?1, ?2, ?3, ?4)",
                      values));
}

/* Enters the sums on each day that they fall in. `card` may be NULL. */
static void spread(struct entry *entry, wall_ms from, wall_ms to, struct use_sums sums,
                   const struct card_sums *card)
{
    struct run *run = &entry->run;
    to = to > from ? to : from + 1;
    while (from < to && !entry->file->err.code) {
        struct calendar_day day = load_use(entry, from);
        wall_ms until = to < day.end ? to : day.end;
        struct use_sums part = use_sums_split(&sums, until - from, to - from);
        bool is_new = !entry->use.n_points;
        add_to_totals(entry, from, until, &part);
        day_use_add(&entry->use, from, until, &part);
        if (card && until == to)
            card_sums_add(&entry->use.card, card);
        save_use(entry, is_new);
        run->first_day = day.number < run->first_day ? day.number : run->first_day;
        run->last_day = day.number > run->last_day ? day.number : run->last_day;
        from = until;
    }
}

/* A claim follows its card to another name of the node or another address. So if the ledger has all
 * its GPUs already, a new one carries on from one of those. Returns the claim's age until which it
 * is counted there, or 0. */
static int64_t find_age_before_move(struct entry *entry)
{
    const struct use_record *record = entry->record;
    if (!record->claimed_gpus)
        return 0;
    return SQL_GET(entry->file, 0,
                   "SELECT CASE WHEN count(DISTINCT gpu) >= ?2 THEN "
                   "coalesce(max(CASE WHEN age_ms <= ?3 + ?4 THEN age_ms END), ?3) ELSE 0 END "
                   "FROM use INDEXED BY use_by_run WHERE run = ?1",
                   SQL_NUMBER(entry->run.id), SQL_NUMBER(record->claimed_gpus),
                   SQL_NUMBER(record->age_ms), SQL_NUMBER(SAME_START_MS));
}

/* How much of the job's time on this GPU before the record is not in the ledger. */
static int64_t find_missing_ms(struct entry *entry)
{
    const struct use_record *record = entry->record;
    load_use(entry, record->from);
    if (entry->age_ms == record->age_ms)
        return 0;
    /* A job can have thousands of GPUs, so each of its days is looked up, and not read through. */
    int64_t counted =
        SQL_GET(entry->file, 0,
                "SELECT max(age_ms) FROM day CROSS JOIN use INDEXED BY use_by_run USING (day) "
                "WHERE day.day BETWEEN ? AND ? AND run = ? AND gpu = ?",
                SQL_NUMBER(entry->run.first_day), SQL_NUMBER(entry->run.last_day),
                SQL_NUMBER(entry->run.id), SQL_NUMBER(entry->gpu));
    return record->age_ms - (counted || !record->age_ms ? counted : find_age_before_move(entry));
}

static void enter_record(struct entry *entry, const struct use_record *record, int64_t longest_ms)
{
    entry->record = record;
    note_login(entry, record->uid, record->owner.user);
    entry->loaded_day = INT64_MIN;
    entry->place = find_place(entry, record->gpu.node, record->gpu.type);
    entry->gpu = find_gpu(entry, &record->gpu);
    struct run before = entry->run = find_run(entry), *run = &entry->run;

    /* A run keeps the dates that it began with, though the clock has jumped and the aggregator has
     * been restarted since. A job that seems to have started later may have been suspended. */
    int64_t shift = record->job ? run->start - (record->from - record->age_ms) : 0;
    struct use_record shifted = *record;
    if (shift > SAME_START_MS || (shift < -SAME_START_MS && record->owner.kind == USE_CLAIM)) {
        shifted.from += shift;
        shifted.to += shift;
    }
    entry->record = record = &shifted;

    int64_t missing_ms = record->job ? find_missing_ms(entry) : 0;
    missing_ms = missing_ms < longest_ms ? missing_ms : longest_ms;
    if (missing_ms > 0)
        spread(entry, record->from - missing_ms, record->from,
               (struct use_sums){{(uint64_t)(record->part * (double)missing_ms)}}, NULL);
    spread(entry, record->from, record->to, record->sums, &record->card);

    if (record->state || run->state || run->first_day != before.first_day ||
        run->last_day != before.last_day)
        SQL_RUN(entry->file,
                "UPDATE run SET state = ?, end_ms = max(end_ms, ?), first_day = ?, last_day = ? "
                "WHERE id = ?",
                SQL_NUMBER(record->state), SQL_NUMBER(record->to), SQL_NUMBER(run->first_day),
                SQL_NUMBER(run->last_day), SQL_NUMBER(run->id));
    if (run->nameless && record->name)
        SQL_RUN(entry->file, "UPDATE run SET name = ? WHERE id = ?", sql_text(record->name),
                SQL_NUMBER(run->id));
    entry->record = NULL;
}

static void save_total(struct history_file *file, const struct total *total)
{
    const uint64_t *of = total->sums.of;
    SQL_RUN(file,
            "INSERT INTO total VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) "
            "ON CONFLICT (day, level, owner, place) DO UPDATE SET jobs = jobs + ?5, "
            "new_jobs = new_jobs + ?6, held_ms = held_ms + ?7, watched_ms = watched_ms + ?8, "
            "measured_ms = measured_ms + ?9, busy_ms = busy_ms + ?10, idle_ms = idle_ms + ?11, "
            "joules = joules + ?12",
            SQL_NUMBER(total->key.day), SQL_NUMBER(total->key.level), SQL_NUMBER(total->key.owner),
            SQL_NUMBER(total->key.place), SQL_NUMBER(total->jobs), SQL_NUMBER(total->new_jobs),
            SQL_NUMBER(of[0]), SQL_NUMBER(of[1]), SQL_NUMBER(of[2]), SQL_NUMBER(of[3]),
            SQL_NUMBER(of[4]), SQL_NUMBER(of[5]));
    if (total->key.level == TOTAL_BY_OWNER)
        widen_day(file, total);
}

void ledger_add(struct history_file *file, struct row_ids *ids, const struct history_batch *batch,
                int64_t longest_ms)
{
    AUTO(arena) arena = arena_new();
    struct entry entry = {file, ids, .arena = arena};
    for (size_t i = 0; i < batch->n_records && !file->err.code; i++)
        enter_record(&entry, &batch->records[i], longest_ms);
    for (size_t i = 0; i < entry.n_totals; i++)
        save_total(file, entry.totals[i]);
}

void ledger_note_recorded(struct history_file *file, wall_ms from, wall_ms to, bool after_gap)
{
    int64_t latest = after_gap ? 0 : SQL_GET(file, 0, "SELECT max(id) FROM recorded");
    if (latest)
        SQL_RUN(file, "UPDATE recorded SET to_ms = ? WHERE id = ?", SQL_NUMBER(to),
                SQL_NUMBER(latest));
    else
        SQL_RUN(file, "INSERT INTO recorded VALUES (NULL, ?, ?)", SQL_NUMBER(from), SQL_NUMBER(to));
}

void ledger_lose_sight(struct history_file *file)
{
    SQL_RUN(file, "UPDATE run SET state = ? WHERE state = 0", SQL_NUMBER(RUN_LOST));
}

bool ledger_knows_node(struct history_file *file, const char *node)
{
    return SQL_GET(file, 0, "SELECT 1 FROM place WHERE node = ?", sql_text(node));
}

/* Readers go by the table of days, so a day is gone for them at once. */
bool ledger_remove_before(struct history_file *file, int64_t day)
{
    int before = sqlite3_total_changes(file->db);
    struct sql_value first = SQL_NUMBER(day), rows = SQL_NUMBER(ROWS_PER_REMOVAL);
    SQL_RUN(file, "DELETE FROM day WHERE day < ?", first);
    SQL_RUN(file,
            "DELETE FROM total WHERE (day, level, owner, place) IN "
            "(SELECT day, level, owner, place FROM total WHERE day < ? LIMIT ?)",
            first, rows);
    SQL_RUN(file,
            "DELETE FROM use WHERE (day, place, run, gpu) IN "
            "(SELECT day, place, run, gpu FROM use WHERE day < ? LIMIT ?)",
            first, rows);
    /* A run goes after its use, or its number could be given to another while that is left. */
    if (sqlite3_total_changes(file->db) == before)
        SQL_RUN(file, "DELETE FROM run WHERE id IN (SELECT id FROM run WHERE last_day < ? LIMIT ?)",
                first, rows);
    return sqlite3_total_changes(file->db) != before;
}

int64_t ledger_second_day(struct history_file *file)
{
    return SQL_GET(file, INT32_MIN, "SELECT day FROM day ORDER BY day LIMIT 1 OFFSET 1");
}
