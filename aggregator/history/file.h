/* One SQLite file of the history, on one connection. The first failure stays in `err`, and every
 * later call does nothing, so a caller need look only once, at the end. ERR_INVALID there means
 * that the file is damaged. */
#pragma once
#include "wire/message.h"

#include <sqlite3.h>
#include <stdatomic.h>

/* A kind of file. Each has a table `day` whose key, `day`, numbers the days that it has data of. */
struct file_format {
    const char *name;
    int version;
    const char *schema;
};

/* Starts zeroed, which is closed. */
struct history_file {
    const struct file_format *format;
    char *path;
    sqlite3 *db;
    struct error err;
    struct prepared {
        const char *sql;
        sqlite3_stmt *statement;
    } * prepared;
    size_t n_prepared;
};

/* Makes the file if there is none. One of a newer format is left as it is. */
bool history_file_open(struct history_file *file, const char *folder,
                       const struct file_format *format);

/* What is read sees the file as it was at one moment. It fails soon after `abandoned` is set. */
bool history_file_open_to_read(struct history_file *file, const char *folder,
                               const struct file_format *format, atomic_bool *abandoned);

void history_file_close(struct history_file *file);

/* Closes a damaged file, and renames it so that the name ends in HISTORY_DAMAGED. */
#define HISTORY_DAMAGED ".damaged"
void history_file_set_aside(struct history_file *file);
void history_file_note_damage(struct history_file *file, const char *what);

bool history_file_has_moved(const struct history_file *file); /* Or has been removed. */
uint64_t history_file_size(struct history_file *file);

/* The first day to keep. A day goes only once `keep_days` later ones have data, so a clock that has
 * jumped ahead removes nothing. */
int64_t history_file_first_day_to_keep(struct history_file *file, int64_t today, int64_t keep_days);

void history_file_begin(struct history_file *file);
bool history_file_commit(struct history_file *file); /* Rolls back after a failure. */

struct sql_value {
    int64_t number;
    const char *text;
    struct bytes blob;
};

#define SQL_NUMBER(value) ((struct sql_value){.number = (int64_t)(value)})
#define SQL_BLOB(value) ((struct sql_value){.blob = (value)})
static inline struct sql_value sql_text(const char *text) /* NULL is stored as "". */
{
    return (struct sql_value){.text = text ? text : ""};
}

/* SQL(file, "... ? ...", values...) gives the rows of a statement, for sql_next. The statement must
 * be a literal, and the values must last as long as the rows are read. */
#define SQL(file, ...) SQL_LISTED(file, __VA_ARGS__, {0})
#define SQL_LISTED(file, sql, ...) SQL_WITH(file, sql, ((const struct sql_value[]){__VA_ARGS__}))
#define SQL_WITH(file, sql, array) sql_start(file, sql, array, ARRAY_LEN(array))
sqlite3_stmt *sql_start(struct history_file *file, const char *sql, const struct sql_value *values,
                        size_t count);
bool sql_next(struct history_file *file, sqlite3_stmt *rows);

/* These run a statement. The second gives the first column of its first row, or `otherwise`. */
#define SQL_RUN(file, ...) ((void)sql_next(file, SQL(file, __VA_ARGS__)))
#define SQL_GET(file, otherwise, ...) sql_first(file, SQL(file, __VA_ARGS__), otherwise)
int64_t sql_first(struct history_file *file, sqlite3_stmt *rows, int64_t otherwise);

const char *sql_column_text(struct arena *arena, sqlite3_stmt *row, int column); /* NULL for "". */
struct bytes sql_column_blob(sqlite3_stmt *row, int column);
