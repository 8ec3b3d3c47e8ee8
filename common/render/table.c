#include "render/table.h"

#include "base/text.h"
#include "base/units.h"
#include "render/hosts.h"
#include "render/width.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    GAP = 2,
    NARROWEST_SHRUNK = 12,
    OVERFLOW_ROOM = 20,
    WRAP_ROOM = 26,
    DEFAULT_LINE_WIDTH = 80,
};

struct cell {
    const char *text;
    enum tone tone;
    bool number;
};

struct table {
    struct arena *arena;
    enum output_format format;
    const struct column *columns;
    size_t n_columns;
    struct cell *cells;
    size_t n_cells;
};

struct table *table_new(struct arena *arena, enum output_format format,
                        const struct column *columns)
{
    struct table *table = ARENA_NEW(arena, struct table);
    *table = (struct table){.arena = arena, .format = format, .columns = columns};
    while (columns[table->n_columns].heading || columns[table->n_columns].name)
        table->n_columns++;
    return table;
}

static bool is_shown(const struct table *table, size_t c)
{
    const struct column *column = &table->columns[c];
    return (table->format == OUTPUT_CSV ? column->name : column->heading) &&
           !(column->traits & COLUMN_HIDDEN);
}

bool table_shows_next(const struct table *table)
{
    return is_shown(table, table->n_cells % table->n_columns);
}

void table_toned(struct table *table, const char *text, enum tone tone)
{
    ARENA_APPEND(table->arena, table->cells, table->n_cells,
                 (struct cell){.text = text && *text ? text : NULL, .tone = tone});
}

void table_text(struct table *table, const char *text)
{
    table_toned(table, text, TONE_PLAIN);
}

void table_count(struct table *table, bool known, uint64_t count)
{
    known = known && table_shows_next(table);
    table_text(table, known ? arena_printf(table->arena, "%" PRIu64, count) : NULL);
}

void table_flag(struct table *table, bool value)
{
    if (table->format == OUTPUT_CSV)
        table_text(table, value ? "true" : "false");
    else
        table_text(table, value ? "yes" : NULL);
}

void table_size(struct table *table, bool known, uint64_t bytes)
{
    if (known && table->format == OUTPUT_TEXT && table_shows_next(table))
        table_text(table, format_size(table->arena, bytes));
    else
        table_count(table, known, bytes);
}

void table_duration(struct table *table, bool known, uint64_t duration_ms)
{
    if (known && table->format == OUTPUT_TEXT && table_shows_next(table))
        table_text(table, format_duration_ms(table->arena, duration_ms));
    else
        table_count(table, known, duration_ms);
}

void table_measure(struct table *table, bool known, double value, const char *unit)
{
    if (!known || !table_shows_next(table))
        table_text(table, NULL);
    else if (table->format == OUTPUT_CSV)
        table_text(table, arena_printf(table->arena, "%.15g", value));
    else
        table_text(table, arena_printf(table->arena, "%.0f%s", value, unit));
    table->cells[table->n_cells - 1].number = true;
}

void table_nodes(struct table *table, const char *nodes, bool simulated)
{
    if (nodes && table->format == OUTPUT_TEXT)
        nodes = arena_concat(table->arena, hosts_shorten(table->arena, nodes),
                             simulated ? " (simulated)" : "", "");
    table_text(table, nodes);
    table_flag(table, simulated);
}

static void print_csv_field(FILE *out, struct cell cell)
{
    if (!cell.text)
        return;
    /* A spreadsheet runs text that starts like a formula, unless an apostrophe comes first. */
    bool formula = !cell.number && strchr("=+-@", cell.text[0]);
    bool quoted = strpbrk(cell.text, ",\"");
    if (quoted)
        putc_unlocked('"', out);
    if (formula)
        putc_unlocked('\'', out);
    for (const char *at = cell.text; *at; at++) {
        if (*at == '"')
            putc_unlocked('"', out);
        putc_unlocked(*at, out);
    }
    if (quoted)
        putc_unlocked('"', out);
}

/* `row` is NULL for the header. */
static void print_csv_row(const struct table *table, const struct cell *row, FILE *out)
{
    const char *separator = "";
    for (size_t c = 0; c < table->n_columns; c++) {
        if (!is_shown(table, c))
            continue;
        fputs_unlocked(separator, out);
        print_csv_field(out, row ? row[c] : (struct cell){.text = table->columns[c].name});
        separator = ",";
    }
    fputc('\n', out);
}

/* Returns 0 for a column that is not shown. */
static size_t column_width(const struct table *table, size_t c)
{
    const struct column *column = &table->columns[c];
    if (!is_shown(table, c))
        return 0;
    size_t width = 0;
    for (size_t i = c; i < table->n_cells; i += table->n_columns) {
        size_t needed = (size_t)width_of_text(text_or(table->cells[i].text, ""));
        width = needed > width ? needed : width;
    }
    if (!width && (column->traits & COLUMN_OPTIONAL))
        return 0;
    return width > strlen(column->heading) ? width : strlen(column->heading);
}

/* Returns 0 if there is no limit. */
static size_t find_line_width(const struct table *table, FILE *out)
{
    struct winsize terminal;
    if (ioctl(fileno(out), TIOCGWINSZ, &terminal) == 0 && terminal.ws_col)
        return terminal.ws_col;
    for (size_t c = 0; c < table->n_columns; c++)
        if (table->columns[c].traits & COLUMN_WRAPS)
            return DEFAULT_LINE_WIDTH;
    return 0;
}

static void shrink_to_line(const struct table *table, size_t *widths, size_t line_width)
{
    size_t total = 0;
    for (size_t c = 0; c < table->n_columns; c++) {
        unsigned traits = table->columns[c].traits;
        size_t room = traits & COLUMN_OVERFLOWS ? OVERFLOW_ROOM
                      : traits & COLUMN_WRAPS   ? WRAP_ROOM
                                                : widths[c];
        total += widths[c] ? (widths[c] < room ? widths[c] : room) + GAP : 0;
    }
    for (size_t c = 0; c < table->n_columns; c++)
        for (; (table->columns[c].traits & COLUMN_SHRINKS) && widths[c] > NARROWEST_SHRUNK &&
               total > line_width + GAP;
             total--)
            widths[c]--;
}

/* The first word that has a digit, as "h100" in "nvidia_h100_80gb_hbm3", or NULL. */
static const char *find_model_number(const char *text)
{
    const char *word = strpbrk(text, "0123456789");
    while (word && word > text && isalpha((unsigned char)word[-1]))
        word--;
    return word;
}

/* Keeps the end, or else what starts with the model number, and marks a cut as Slurm does. */
static const char *cut_to(struct arena *arena, const char *text, size_t width)
{
    int excess = width_of_text(text) - (int)width;
    if (excess <= 0)
        return text;
    const char *model = find_model_number(text);
    if (model && width_of_text(model) >= (int)width) {
        const char *end = model;
        int room = (int)width - 1 - (model > text);
        for (const char *next = model; *next && (room -= width_take_character(&next, NULL)) >= 0;)
            end = next;
        return arena_printf(arena, "%s%.*s+", model > text ? "+" : "", (int)(end - model), model);
    }
    while (excess >= 0) /* One more cell is dropped, to make room for the mark. */
        excess -= width_take_character(&text, NULL);
    /* Combining characters are dropped with the one that they belong to. */
    for (const char *next = text; *next && !width_take_character(&next, NULL);)
        text = next;
    return arena_printf(arena, "+%s", text);
}

static bool takes_colour(FILE *out)
{
    return isatty(fileno(out)) && !*text_or(getenv("NO_COLOR"), "") &&
           !text_equal(getenv("TERM"), "dumb");
}

void table_print_toned(FILE *out, const char *text, enum tone tone)
{
    static const int colours[] = {[TONE_GOOD] = 32, [TONE_NOTICE] = 33, [TONE_BAD] = 31};
    if (tone != TONE_PLAIN && takes_colour(out))
        fprintf(out, "\033[%dm%s\033[0m", colours[tone], text);
    else
        fputs(text, out);
}

/* `at` is how much of the line has been written, and the cell starts `owed` blanks later. A part
 * that is too wide for the column moves to the left, on a line of its own. */
static void print_wrapped(struct arena *arena, const char *text, int at, int owed, int line_width,
                          FILE *out)
{
    int start = at + owed;
    struct strings parts = strings_split(arena, text, "\n");
    for (size_t i = 0; i < parts.count; i++, owed = 1) {
        int width = width_of_text(parts.items[i]);
        if (at + owed + width > line_width) {
            fputc('\n', out);
            at = 0;
            owed = start + width <= line_width ? start
                   : width + GAP < line_width  ? line_width - width
                                               : GAP;
        }
        fprintf(out, "%*s%s", owed, "", parts.items[i]);
        at += owed + width;
    }
}

/* `row` is NULL for the header. */
static void print_text_row(const struct table *table, const struct cell *row, const size_t *widths,
                           size_t line_width, bool colour, FILE *out)
{
    int owed = 0;  /* Blanks are written only when something follows them. */
    int start = 0; /* Of the column. */
    for (size_t c = 0; c < table->n_columns; c++) {
        if (!widths[c])
            continue;
        struct cell cell = row ? row[c] : (struct cell){.text = table->columns[c].heading};
        if (table->columns[c].traits & COLUMN_WRAPS) {
            print_wrapped(table->arena, cell.text, start - owed, owed, (int)line_width, out);
            continue;
        }
        start += (int)widths[c] + GAP;
        const char *text = cut_to(table->arena, cell.text ? cell.text : "-", widths[c]);
        int spare = (int)widths[c] - width_of_text(text);
        bool right = table->columns[c].traits & COLUMN_RIGHT;
        for (owed += right ? spare : 0; owed > 0; owed--)
            putc_unlocked(' ', out);
        table_print_toned(out, text, colour ? cell.tone : TONE_PLAIN);
        owed = GAP + (right ? 0 : spare);
    }
    fputc('\n', out);
}

void table_print(const struct table *table, FILE *out)
{
    if (table->format == OUTPUT_CSV) {
        print_csv_row(table, NULL, out);
        for (size_t i = 0; i < table->n_cells; i += table->n_columns)
            print_csv_row(table, &table->cells[i], out);
        return;
    }
    if (!table->n_cells)
        return;

    size_t *widths = arena_alloc(table->arena, table->n_columns * sizeof(*widths));
    for (size_t c = 0; c < table->n_columns; c++)
        widths[c] = column_width(table, c);
    size_t line_width = find_line_width(table, out);
    if (line_width)
        shrink_to_line(table, widths, line_width);
    bool colour = takes_colour(out);
    print_text_row(table, NULL, widths, line_width, colour, out);
    for (size_t i = 0; i < table->n_cells; i += table->n_columns)
        print_text_row(table, &table->cells[i], widths, line_width, colour, out);
}
