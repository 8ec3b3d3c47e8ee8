/* Writes ledger.db, which says who held what, day by day. ledger_scan.h reads it. */
#pragma once
#include "history/file.h"

#include "core/core.h"

extern const struct file_format ledger_format;

/* Each day's use is summed up in three ways, so that most reports need not read every job. These
 * numbers are stored. */
enum total_level {
    TOTAL_BY_OWNER,
    TOTAL_BY_TYPE, /* And by owner. */
    TOTAL_BY_NODE, /* Its owners have only a kind. */
};

/* Remembers the numbers of the rows that name things. Starts zeroed, and must be cleared whenever a
 * transaction fails or the file is another. */
struct row_ids {
    struct arena *arena;
    struct hash_map map;
};

int64_t *row_ids_slot(struct row_ids *ids, uint64_t key); /* It is 0 at first. */
void row_ids_clear(struct row_ids *ids);

/* These must be called within a transaction. */

/* All use between these times has been given to the ledger. Unless it comes after a gap, that holds
 * since the last call too. */
void ledger_note_recorded(struct history_file *file, wall_ms from, wall_ms to, bool after_gap);

/* For the aggregator's start, and after a gap: nothing is known to run until it is seen again. */
void ledger_lose_sight(struct history_file *file);

/* Time before the first record of a job is filled in as held, up to `longest_ms`. */
void ledger_add(struct history_file *file, struct row_ids *ids, const struct history_batch *batch,
                int64_t longest_ms);

bool ledger_knows_node(struct history_file *file, const char *node);

/* Removes a part of what is from before that day. Returns whether there was any. */
bool ledger_remove_before(struct history_file *file, int64_t day);

/* The day before which the oldest data is, or INT32_MIN if only the latest day is left. */
int64_t ledger_second_day(struct history_file *file);
