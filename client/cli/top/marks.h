/* How one GPU, figure or trail looks. Each has a form in plain ASCII. */
#pragma once
#include "cli/top/terminal.h"
#include "cli/top/views.h"

/* One character. Without both colour and UTF-8, the character alone tells the state. */
void put_cell(struct pen *pen, Pb__State state, Pb__Reason reason, double busy_percent);

/* A node's cells in exactly `width` columns, ending in '+' if there are more. Accepts NULL. */
void put_cells(struct pen *pen, const Pb__NodeState *node, int width);

void put_meter(struct pen *pen, double percent, int width);

/* The latest is on the right, and the unknown is blank. Accepts NULL. */
void put_sparkline(struct pen *pen, const struct trail *trail, int width);

/* "-" for NAN. */
const char *figure_text(struct arena *arena, enum form form, double value);

/* For the word of a state, reason or severity. */
enum style word_style(const char *word);
