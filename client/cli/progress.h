/* One line on standard error that shows how far a slow command has come. It appears only on a
 * terminal, and only once the command has run long enough for someone to wonder. */
#pragma once
#include "base/arena.h"
#include "base/clock.h"

/* A zeroed one shows nothing. */
struct progress {
    mono_ns started_at, due_at;
    int width; /* Of the line that is on the screen. */
};

struct progress progress_start(void);

/* Replaces the line. It is cheap enough to call for each item. */
PRINTF_LIKE(2, 3) void progress_show(struct progress *progress, const char *format, ...);

/* Call this before anything else is printed. */
void progress_erase(struct progress *progress);
