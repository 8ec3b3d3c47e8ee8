/* Writes and reads series.db, which has each card's load, memory and power, step by step. */
#pragma once
#include "history/ledger.h"

extern const struct file_format series_format;

/* The first four must be called within a transaction. */

void series_file_add(struct history_file *file, struct row_ids *ids,
                     const struct history_batch *batch, int64_t step_ms);

/* For samples of one node that are in order of time, and each cover a whole step. */
void series_file_add_past(struct history_file *file, struct row_ids *ids,
                          const struct history_batch *batch, int64_t step_ms);

/* These remove a part of what is from before that day of UTC, or of what is oldest, and return
 * whether there was any. */
bool series_file_remove_before(struct history_file *file, int64_t day);
bool series_file_remove_oldest(struct history_file *file);

/* Visits the points of a node's cards, in no order. Some may be outside the period. */
typedef void point_visitor(void *context, const struct series_point *point);
void series_file_read(struct history_file *file, int64_t node, wall_ms since, wall_ms until,
                      point_visitor *visit, void *context);
