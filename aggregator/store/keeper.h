/* Joins the database to the core. Its thread does the writing, so the loop never waits for the
 * disk, and whatever comes up during one commit shares the next. */
#pragma once
#include "core/core.h"

struct keeper;

/* Fills `core`, which is borrowed, from the store in `folder`. Fails as database_open does. */
struct keeper *keeper_start(const char *folder, struct core *core, struct error *err);

/* Writes what is left first. Accepts NULL. */
void keeper_stop(struct keeper *keeper);

/* Readable when a batch has ended. */
int keeper_fd(const struct keeper *keeper);

/* Starts the next batch, if it can. After a failure it lets the disk rest, unless it is `awaited`.
 */
void keeper_write(struct keeper *keeper, bool awaited, mono_ns now);

/* Tells the core of a batch that has ended, and returns its number, or 0. Does not block. */
uint64_t keeper_collect(struct keeper *keeper, mono_ns now);
