#include "history/fault_file.h"

#include "base/text.h"
#include "history/calendar.h"

#define SAME_XID_MS 1000     /* An Xid's time is worked out anew from each report. */
#define SAME_SPELL_MS 600000 /* A finding that returns this soon has not ended. */
#define UNSEEN_MS (3 * FAULTS_RESENT_MS)
#define MOST_XIDS 1000000
#define ROWS_PER_REMOVAL 1000

/* `place` is a GPU's id or an adapter's name. `open` is set while a finding lasts, and `last_ms` is
 * then when it was last recorded. `part` says where each part that has had a fault was last seen.
 */
const struct file_format fault_format = {
    "faults.db", 1,
    "CREATE TABLE day (day INTEGER PRIMARY KEY);"
    "CREATE TABLE part (part INTEGER PRIMARY KEY, node);"
    "CREATE TABLE fault (id INTEGER PRIMARY KEY, time_ms, last_ms, open, node, place, is_adapter,"
    "  part INTEGER, uuid, serial, model, code, xid, message, job, user, simulated);"
    "CREATE INDEX fault_by_time ON fault (time_ms);"
    "CREATE INDEX fault_by_place ON fault (node, place, code, last_ms);"
    "CREATE INDEX fault_by_part ON fault (part);"
    "CREATE INDEX fault_open ON fault (node) WHERE open"};

static const char *place_of(const Pb__LoggedFault *fault)
{
    return text_or(fault->gpu, fault->adapter);
}

static void insert(struct history_file *file, const struct fault_record *record, wall_ms time)
{
    const Pb__LoggedFault *fault = record->fault;
    SQL_RUN(file, "INSERT OR IGNORE INTO day VALUES (?)", SQL_NUMBER(time / MS_PER_DAY));
    if (record->part_key)
        SQL_RUN(file, "INSERT OR IGNORE INTO part VALUES (?, ?)", SQL_NUMBER(record->part_key),
                sql_text(fault->node));
    SQL_RUN(file, "INSERT INTO fault VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            SQL_NUMBER(time), SQL_NUMBER(time), SQL_NUMBER(!text_equal(fault->code, XID_CODE)),
            sql_text(fault->node), sql_text(place_of(fault)), SQL_NUMBER(!fault->gpu),
            SQL_NUMBER(record->part_key), sql_text(fault->uuid), sql_text(fault->serial),
            sql_text(fault->model), sql_text(fault->code),
            SQL_NUMBER(fault->has_xid ? (int64_t)fault->xid : -1), sql_text(fault->message),
            sql_text(fault->job), sql_text(fault->user), SQL_NUMBER(fault->simulated));
}

/* The slices of a card each report its Xid, with their own jobs. */
static void add_xid(struct history_file *file, const struct fault_record *record, wall_ms time)
{
    const Pb__LoggedFault *fault = record->fault;
    int64_t id = SQL_GET(
        file, 0,
        "SELECT id FROM fault WHERE node = ? AND place = ? AND code = '" XID_CODE "'"
        "  AND last_ms BETWEEN ? AND ? AND xid = ?",
        sql_text(fault->node), sql_text(place_of(fault)), SQL_NUMBER(time - SAME_XID_MS),
        SQL_NUMBER(time + SAME_XID_MS), SQL_NUMBER(fault->has_xid ? (int64_t)fault->xid : -1));
    if (!id)
        insert(file, record, time);
    else if (fault->job)
        SQL_RUN(file,
                "UPDATE fault SET job = ltrim(job || ',' || ?1, ','), user = CASE"
                "  WHEN instr(',' || user || ',', ',' || ?2 || ',') THEN user"
                "  ELSE trim(user || ',' || ?2, ',') END"
                " WHERE id = ?3 AND NOT instr(',' || job || ',', ',' || ?1 || ',')",
                sql_text(fault->job), sql_text(fault->user), SQL_NUMBER(id));
}

/* All the node's findings have just been ended, so one that lasts is one that ended a moment ago.
 */
static void add_finding(struct history_file *file, const struct fault_record *record, wall_ms time)
{
    const Pb__LoggedFault *fault = record->fault;
    int64_t id = SQL_GET(file, 0,
                         "SELECT id FROM fault WHERE node = ? AND place = ? AND code = ?"
                         "  AND last_ms >= ?4 - ?5 AND (part = ?6 OR ?6 = 0)"
                         "  AND (last_ms = ?4 OR ?7 IN ('', job) OR code = 'odd-one-out')"
                         " ORDER BY last_ms DESC",
                         sql_text(fault->node), sql_text(place_of(fault)), sql_text(fault->code),
                         SQL_NUMBER(time), SQL_NUMBER(SAME_SPELL_MS), SQL_NUMBER(record->part_key),
                         sql_text(fault->job));
    if (id)
        SQL_RUN(file, "UPDATE fault SET open = 1, last_ms = ?, message = ? WHERE id = ?",
                SQL_NUMBER(time), sql_text(fault->message), SQL_NUMBER(id));
    else
        insert(file, record, time);
}

static void add_node(struct history_file *file, const struct node_faults *node)
{
    SQL_RUN(file, "UPDATE fault SET open = 0, last_ms = ? WHERE node = ? AND open",
            SQL_NUMBER(node->time_ms), sql_text(node->node));
    for (const struct fault_record *record = node->records;
         record < node->records + node->n_records; record++) {
        if (text_equal(record->fault->code, XID_CODE))
            add_xid(file, record, node->time_ms - (wall_ms)record->age_ms);
        else
            add_finding(file, record, node->time_ms);
    }
    for (size_t i = 0; i < node->n_part_keys; i++)
        SQL_RUN(file, "UPDATE part SET node = ?1 WHERE part = ?2 AND node != ?1",
                sql_text(node->node), SQL_NUMBER(node->part_keys[i]));
}

void fault_file_add(struct history_file *file, const struct history_batch *batch)
{
    for (size_t i = 0; i < batch->n_faults; i++)
        add_node(file, &batch->faults[i]);
}

bool fault_file_trim(struct history_file *file, int64_t first_day)
{
    /* Ids rise by one for each row, so this needs no count. A program that raises Xids all day does
     * not push findings out. */
    SQL_RUN(
        file,
        "DELETE FROM fault WHERE id IN (SELECT id FROM fault WHERE time_ms < ?1 AND last_ms < ?1"
        "  UNION ALL SELECT id FROM fault WHERE id <= (SELECT max(id) FROM fault) - ?2"
        "  AND code = '" XID_CODE "' LIMIT ?3)",
        SQL_NUMBER(first_day * MS_PER_DAY), SQL_NUMBER(MOST_XIDS), SQL_NUMBER(ROWS_PER_REMOVAL));
    if (file->err.code || !sqlite3_changes(file->db))
        return false;
    SQL_RUN(file, "DELETE FROM day WHERE day < ?", SQL_NUMBER(first_day));
    SQL_RUN(file, "DELETE FROM part WHERE NOT EXISTS (SELECT 1 FROM fault WHERE part = part.part)");
    return true;
}

/* A finding of a node that has long been silent is not taken to last. */
#define SELECT_ROWS(condition)                                                                     \
    "SELECT id, time_ms, last_ms, open, fault.node, place, is_adapter, uuid, serial, model, code," \
    "  xid, message, job, user, simulated, part.node FROM fault LEFT JOIN part USING (part)"       \
    " WHERE " condition " AND time_ms < ?3 AND last_ms + open * ?4 >= ?2"                          \
    "  AND (time_ms, id) > (?5, ?6) ORDER BY time_ms, id"

sqlite3_stmt *fault_file_select(struct history_file *file, const char *node, wall_ms since,
                                wall_ms until, struct fault_row after)
{
    static const char of_node[] = SELECT_ROWS("fault.node = ?1"), of_all[] = SELECT_ROWS("1");
    const struct sql_value values[] = {sql_text(node),         SQL_NUMBER(since),
                                       SQL_NUMBER(until),      SQL_NUMBER(UNSEEN_MS),
                                       SQL_NUMBER(after.time), SQL_NUMBER(after.id)};
    return sql_start(file, node ? of_node : of_all, values, ARRAY_LEN(values));
}

bool fault_file_next(struct history_file *file, sqlite3_stmt *rows, struct arena *arena,
                     struct fault_row *out)
{
    if (!sql_next(file, rows))
        return false;
    Pb__LoggedFault *fault = PB_NEW(arena, logged_fault);
    *out = (struct fault_row){sqlite3_column_int64(rows, 0), sqlite3_column_int64(rows, 1), fault};
    char **texts[] = {
        [4] = &fault->node,     sqlite3_column_int(rows, 6) ? &fault->adapter : &fault->gpu,
        [7] = &fault->uuid,     &fault->serial,
        &fault->model,          &fault->code,
        [12] = &fault->message, &fault->job,
        &fault->user,           [16] = &fault->moved_to};
    for (int i = 0; i < (int)ARRAY_LEN(texts); i++)
        if (texts[i])
            *texts[i] = (char *)sql_column_text(arena, rows, i);
    fault->time = calendar_format_time(arena, out->time);
    if (!sqlite3_column_int(rows, 3) && !text_equal(fault->code, XID_CODE))
        fault->end_time = calendar_format_time(arena, sqlite3_column_int64(rows, 2));
    if (sqlite3_column_int64(rows, 11) >= 0)
        PB_SET(fault, xid, (uint32_t)sqlite3_column_int64(rows, 11));
    fault->has_simulated = fault->simulated = sqlite3_column_int(rows, 15) != 0;
    if (text_equal(fault->moved_to, fault->node))
        fault->moved_to = NULL;
    return true;
}
