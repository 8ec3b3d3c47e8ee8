/* Labelled lines of comma-separated facts, which wrap, and are left out if they stay empty. */
#pragma once
#include "base/arena.h"

#include <stdio.h>

struct line {
    FILE *out;
    struct arena *arena;
    const char *label;
    int column;
};

/* Adds a fact if it is known. */
PRINTF_LIKE(3, 4) void fact(struct line *line, bool known, const char *format, ...);

/* Adds "NAME VALUE" unless the value is NULL. The name may be empty. */
void text_fact(struct line *line, const char *name, const char *value);

/* Ends the line and starts another. End the last one with a NULL label. */
void next_line(struct line *line, const char *label);
