/* Keeps the history's files: stores batches, removes what is too old or too much, and starts anew
 * after damage. It stops before the disk is full, so that claims can still be stored. Only one
 * thread may use a writer. */
#pragma once
#include "core/core.h"
#include "history/options.h"

struct history_writer;

/* It opens nothing yet, and cannot fail. */
struct history_writer *history_writer_new(const char *state_dir,
                                          const struct history_options *options);
void history_writer_free(struct history_writer *writer);

const char *history_writer_folder(const struct history_writer *writer); /* For any thread. */

/* A batch that cannot be stored is lost, and its questions are told so. Its jobs' time is filled in
 * later, as not measured, and the ledger keeps the gap. */
void history_writer_store(struct history_writer *writer, const struct history_batch *batch);

/* For a batch that is not given to the writer at all. The next one must have `follows_loss`. */
#define HISTORY_TOO_SLOW "its disk is too slow to keep up"
void history_batch_note_loss(const struct history_batch *batch, const char *reason);

/* Does a little of the upkeep, and returns whether there is more to do. */
bool history_writer_tidy(struct history_writer *writer, wall_ms now);

struct history_health history_writer_health(const struct history_writer *writer);
