/* Prints a table as aligned text with rounded values, or as CSV with exact ones.
 * Cells are added left to right, row after row. An unknown value is "-" or an empty CSV field. */
#pragma once
#include "render/output.h"

enum column_trait {
    COLUMN_RIGHT = 1 << 0,     /* Aligned to the right. */
    COLUMN_OPTIONAL = 1 << 1,  /* Left out of the text when no row has a value. */
    COLUMN_SHRINKS = 1 << 2,   /* Cut short when the terminal is too narrow. */
    COLUMN_OVERFLOWS = 1 << 3, /* The last column, which may run past the terminal's edge. */
    COLUMN_HIDDEN = 1 << 4,    /* Takes its cells but is never shown. */
    /* The last column. Each '\n' in a cell is a space, or a new line if the terminal's is full.
     * Such a table is fitted to 80 columns where there is no terminal. */
    COLUMN_WRAPS = 1 << 5,
};

/* A list of columns ends with an empty one. */
struct column {
    const char *heading; /* NULL leaves the column out of the text. */
    const char *name;    /* NULL leaves the column out of the CSV. */
    unsigned traits;
};

enum tone {
    TONE_PLAIN,
    TONE_GOOD,
    TONE_NOTICE,
    TONE_BAD,
};

struct table;

/* The table lives in `arena`. It borrows `columns` and the cells' texts. */
struct table *table_new(struct arena *arena, enum output_format format,
                        const struct column *columns);

/* Whether the next cell will be printed. One that is costly to format can be NULL if not. */
bool table_shows_next(const struct table *table);

void table_text(struct table *table, const char *text);
void table_toned(struct table *table, const char *text, enum tone tone);
void table_count(struct table *table, bool known, uint64_t count);
void table_flag(struct table *table, bool value); /* "yes" or nothing; "true" or "false". */
void table_size(struct table *table, bool known, uint64_t bytes);
void table_duration(struct table *table, bool known, uint64_t duration_ms);
void table_measure(struct table *table, bool known, double value, const char *unit);

/* Fills two cells: a host list, and for the CSV whether it is simulated. The text marks a simulated
 * list, and shortens a long one. */
void table_nodes(struct table *table, const char *nodes, bool simulated);

/* Text with no rows prints nothing; CSV always has its header. */
void table_print(const struct table *table, FILE *out);

/* Prints `text`, in the colour of `tone` if `out` is a terminal and $NO_COLOR is unset. */
void table_print_toned(FILE *out, const char *text, enum tone tone);
