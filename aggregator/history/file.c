#include "history/file.h"

#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define APPLICATION_ID 1735422312 /* "gprh" */
#define BUSY_TIMEOUT_MS 1000
#define STEPS_PER_CHECK 20000

static bool check(struct history_file *file, int status)
{
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE || file->err.code)
        return !file->err.code;
    /* Our own statements fail like this only if the tables are not as we made them. */
    bool damaged = status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR ||
                   status == SQLITE_CONSTRAINT;
    return FAIL(&file->err, damaged ? ERR_INVALID : ERR_REFUSED, "%s: %s", file->path,
                sqlite3_errmsg(file->db));
}

static bool execute(struct history_file *file, const char *sql)
{
    return !file->err.code && check(file, sqlite3_exec(file->db, sql, NULL, NULL, NULL));
}

static sqlite3_stmt *prepare(struct history_file *file, const char *sql)
{
    for (size_t i = 0; i < file->n_prepared; i++)
        if (file->prepared[i].sql == sql)
            return file->prepared[i].statement;
    sqlite3_stmt *statement;
    if (!check(file, sqlite3_prepare_v2(file->db, sql, -1, &statement, NULL)))
        return NULL;
    file->prepared = xrealloc(file->prepared, (file->n_prepared + 1) * sizeof(*file->prepared));
    file->prepared[file->n_prepared++] = (struct prepared){sql, statement};
    return statement;
}

sqlite3_stmt *sql_start(struct history_file *file, const char *sql, const struct sql_value *values,
                        size_t count)
{
    sqlite3_stmt *statement = file->err.code ? NULL : prepare(file, sql);
    if (!statement)
        return NULL;
    sqlite3_reset(statement);
    int wanted = sqlite3_bind_parameter_count(statement);
    for (int i = 1; i <= wanted && (size_t)i <= count; i++, values++) {
        if (values->text)
            sqlite3_bind_text(statement, i, values->text, -1, SQLITE_STATIC);
        else if (values->blob.data)
            sqlite3_bind_blob64(statement, i, values->blob.data, values->blob.size, SQLITE_STATIC);
        else
            sqlite3_bind_int64(statement, i, values->number);
    }
    return statement;
}

bool sql_next(struct history_file *file, sqlite3_stmt *rows)
{
    int status = file->err.code ? SQLITE_DONE : sqlite3_step(rows);
    return check(file, status) && status == SQLITE_ROW;
}

int64_t sql_first(struct history_file *file, sqlite3_stmt *rows, int64_t otherwise)
{
    bool found = sql_next(file, rows) && sqlite3_column_type(rows, 0) != SQLITE_NULL;
    int64_t value = found ? sqlite3_column_int64(rows, 0) : otherwise;
    sqlite3_reset(rows);
    return value;
}

const char *sql_column_text(struct arena *arena, sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text && *text ? text_clean(arena_strdup(arena, text)) : NULL;
}

struct bytes sql_column_blob(sqlite3_stmt *row, int column)
{
    const uint8_t *data = sqlite3_column_blob(row, column);
    return (struct bytes){data, (size_t)sqlite3_column_bytes(row, column)};
}

static void name_file(struct history_file *file, const char *folder,
                      const struct file_format *format)
{
    AUTO(arena) arena = arena_new();
    *file = (struct history_file){format,
                                  .path = xstrdup(arena_concat(arena, folder, "/", format->name))};
}

static bool connect_to(struct history_file *file, int mode)
{
    return check(file, sqlite3_open_v2(file->path, &file->db, mode | SQLITE_OPEN_NOMUTEX, NULL)) &&
           check(file, sqlite3_busy_timeout(file->db, BUSY_TIMEOUT_MS));
}

static bool check_format(struct history_file *file)
{
    int64_t id = SQL_GET(file, 0, "PRAGMA application_id");
    int64_t version = SQL_GET(file, 0, "PRAGMA user_version");
    if (!file->err.code && id == APPLICATION_ID && version > file->format->version)
        return FAIL(&file->err, ERR_REFUSED,
                    "%s has format %d, from a newer gpuroll; this one reads %d", file->path,
                    (int)version, file->format->version);
    if (id != APPLICATION_ID || version < 1)
        history_file_note_damage(file, "it is not gpuroll's");
    return !file->err.code;
}

static void remove_log(const char *path)
{
    AUTO(arena) arena = arena_new();
    unlink(arena_concat(arena, path, "-wal", ""));
    unlink(arena_concat(arena, path, "-shm", ""));
}

/* SQLite gives its log the file's mode. Another descriptor of a file that SQLite has open would
 * drop its locks on closing, so only a new file is opened here. */
static bool make_if_absent(struct history_file *file)
{
    int fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno == EEXIST ||
               FAIL(&file->err, ERR_REFUSED, "cannot make %s: %s", file->path, strerror(errno));
    close(fd);
    remove_log(file->path);
    return true;
}

bool history_file_open(struct history_file *file, const char *folder,
                       const struct file_format *format)
{
    name_file(file, folder, format);
    if (!make_if_absent(file) || !connect_to(file, SQLITE_OPEN_READWRITE))
        return false;
    AUTO(arena) arena = arena_new();
    /* With auto_vacuum, what is deleted goes back to the disk. */
    if (!SQL_GET(file, 0, "PRAGMA page_count"))
        execute(file,
                arena_printf(arena,
                             "PRAGMA auto_vacuum = FULL; PRAGMA synchronous = NORMAL; BEGIN;"
                             "PRAGMA application_id = %d; PRAGMA user_version = %d; %s; COMMIT",
                             APPLICATION_ID, format->version, format->schema));
    /* A commit survives the program at once, and the machine from the next write-back. */
    return check_format(file) &&
           execute(file, "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                         "PRAGMA journal_size_limit = 1048576; PRAGMA temp_store = MEMORY;"
                         "PRAGMA secure_delete = FAST");
}

static int is_abandoned(void *flag)
{
    return *(atomic_bool *)flag;
}

bool history_file_open_to_read(struct history_file *file, const char *folder,
                               const struct file_format *format, atomic_bool *abandoned)
{
    name_file(file, folder, format);
    if (!connect_to(file, SQLITE_OPEN_READONLY))
        return false;
    sqlite3_progress_handler(file->db, STEPS_PER_CHECK, is_abandoned, abandoned);
    return execute(file, "PRAGMA temp_store = MEMORY; BEGIN") && check_format(file);
}

static void disconnect(struct history_file *file)
{
    while (file->n_prepared)
        sqlite3_finalize(file->prepared[--file->n_prepared].statement);
    free(TAKE(file->prepared));
    sqlite3_close(TAKE(file->db));
}

void history_file_close(struct history_file *file)
{
    disconnect(file);
    free(file->path);
    *file = (struct history_file){0};
}

void history_file_set_aside(struct history_file *file)
{
    AUTO(arena) arena = arena_new();
    disconnect(file);
    const char *aside = arena_concat(arena, file->path, HISTORY_DAMAGED, "");
    for (int i = 2; access(aside, F_OK) == 0; i++)
        aside = arena_printf(arena, "%s.%d" HISTORY_DAMAGED, file->path, i);
    if (rename(file->path, aside) == 0)
        rename(arena_concat(arena, file->path, "-wal", ""), arena_concat(arena, aside, "-wal", ""));
    history_file_close(file);
}

void history_file_note_damage(struct history_file *file, const char *what)
{
    if (!file->err.code)
        error_set(&file->err, ERR_INVALID, "%s: %s", file->path, what);
}

bool history_file_has_moved(const struct history_file *file)
{
    int moved = 0;
    sqlite3_file_control(file->db, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
    return moved;
}

uint64_t history_file_size(struct history_file *file)
{
    return file->db ? (uint64_t)(SQL_GET(file, 0, "PRAGMA page_count") *
                                 SQL_GET(file, 0, "PRAGMA page_size"))
                    : 0;
}

int64_t history_file_first_day_to_keep(struct history_file *file, int64_t today, int64_t keep_days)
{
    int64_t day = SQL_GET(file, INT32_MIN, "SELECT day FROM day ORDER BY day DESC LIMIT 1 OFFSET ?",
                          SQL_NUMBER(keep_days));
    return day < today - keep_days ? day : today - keep_days;
}

void history_file_begin(struct history_file *file)
{
    SQL_RUN(file, "BEGIN IMMEDIATE");
}

bool history_file_commit(struct history_file *file)
{
    for (size_t i = 0; i < file->n_prepared; i++)
        sqlite3_reset(file->prepared[i].statement);
    SQL_RUN(file, "COMMIT");
    if (file->err.code && file->db)
        sqlite3_exec(file->db, "ROLLBACK", NULL, NULL, NULL);
    return !file->err.code;
}
