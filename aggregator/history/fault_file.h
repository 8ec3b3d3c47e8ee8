/* The log of faults: a row for each Xid, and one for each spell of a finding about a part. */
#pragma once
#include "core/core.h"
#include "history/file.h"

extern const struct file_format fault_format;

void fault_file_add(struct history_file *file, const struct history_batch *batch);

/* Removes a few rows that were last seen before that day of UTC, or that are past the limit on
 * Xids. Returns whether it removed any. */
bool fault_file_trim(struct history_file *file, int64_t first_day);

struct fault_row {
    int64_t id;
    wall_ms time;
    Pb__LoggedFault *fault;
};

/* The rows of which any part is in the period, in order of time and id, from after that row on.
 * `node` may be NULL for all nodes. */
sqlite3_stmt *fault_file_select(struct history_file *file, const char *node, wall_ms since,
                                wall_ms until, struct fault_row after);
bool fault_file_next(struct history_file *file, sqlite3_stmt *rows, struct arena *arena,
                     struct fault_row *out);
