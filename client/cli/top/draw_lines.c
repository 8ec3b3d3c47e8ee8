/* The listing, as a map of nodes or as a table. Only what is in sight is formatted. */
#include "cli/top/draw.h"

#include "base/text.h"
#include "gres/hostlist.h"
#include "render/hosts.h"

#include <math.h>

enum {
    WIDEST_NAME = 20,
    WIDEST_TEXT = 28,
    MOST_CELLS = 64,
    GUTTER = 2, /* Columns for the cursor and the "simulated" mark. */
    NOTE_FROM_HEIGHT = 10,
    PROBLEM_NOTE_LINES = 5,
};

static int least(int a, int b)
{
    return a < b ? a : b;
}

static int most(int a, int b)
{
    return a > b ? a : b;
}

/* Scrolls just enough to show the cursor, and gives the first line in sight. */
static size_t scroll_to_cursor(struct model *model, int per_row, int rows)
{
    struct place *place = model_place(model);
    model->per_row = (size_t)per_row;
    model->per_page = (size_t)per_row * (size_t)rows;
    int row = (int)place->cursor / per_row, all = ((int)model->listing.count - 1) / per_row + 1;
    int first = least(least((int)place->first_row, row), most(all - rows, 0));
    place->first_row = (size_t)most(first, row - rows + 1);
    return place->first_row * model->per_row;
}

static void put_node_cells(struct pen *pen, const struct body *body, const struct line_item *item,
                           int width)
{
    marks_put_cells(pen, watched_find_node(body->model->watch, item->labels[LABEL_NODE]), width);
}

static void draw_node_note(struct pen pen, struct arena *arena, const struct line_item *item)
{
    const double *figures = item->figures;
    pen_put(&pen, STYLE_STRONG, item->labels[LABEL_NODE]);
    if (item->simulated)
        pen_put(&pen, STYLE_NOTICE, " simulated");
    if (item->labels[LABEL_STATE])
        pen_printf(&pen, STYLE_BAD, " stale, %s old",
                   marks_figure(arena, FORM_AGE, figures[FIGURE_AGE]));
    pen_printf(&pen, STYLE_PLAIN, "  %s of %s free  busy %s  %s",
               marks_figure(arena, FORM_COUNT, figures[FIGURE_FREE]),
               marks_figure(arena, FORM_COUNT, figures[FIGURE_GPUS]),
               marks_figure(arena, FORM_PERCENT, figures[FIGURE_BUSY]),
               text_or(item->labels[LABEL_TYPE], ""));
}

/* Where the nodes do not all fit with their names, only the first of each row is named. */
void draw_map(struct body *body)
{
    struct model *model = body->model;
    const struct listing *listing = &model->listing;
    int width = body->terminal->width, names = 1, cells = 1;
    int rows = body->height - (body->height >= NOTE_FROM_HEIGHT);
    for (size_t i = 0; i < listing->count; i++) {
        names =
            most(names, least(width_of_text(listing->items[i]->labels[LABEL_NODE]), WIDEST_NAME));
        cells = most(cells, least((int)listing->items[i]->figures[FIGURE_GPUS], MOST_CELLS));
    }
    int label = 1 + names + 1, per_row = most(width / (label + 1 + cells + 1), 1);
    bool dense = listing->count > (size_t)per_row * (size_t)rows;
    if (dense)
        per_row = most((width - label) / (1 + cells), 1);

    size_t next = scroll_to_cursor(model, per_row, rows);
    for (int row = 0; row < rows; row++) {
        struct pen pen = {body->terminal, body->top + row, 0};
        for (int i = 0; i < per_row && next < listing->count; i++, next++) {
            const struct line_item *item = listing->items[next];
            bool chosen = item == model_chosen(model);
            if (!dense || !i) {
                pen.x += 1 + (i > 0);
                pen_field(&pen, chosen && !dense ? STYLE_CHOSEN : STYLE_FAINT, names,
                          item->labels[LABEL_NODE]);
                pen_put(&pen, STYLE_NOTICE, item->simulated ? "*" : " ");
            }
            pen_put(&pen, chosen ? STYLE_CHOSEN : STYLE_PLAIN, chosen ? ">" : " ");
            put_node_cells(&pen, body, item, cells);
        }
    }
    if (rows < body->height)
        draw_node_note((struct pen){body->terminal, body->top + rows, 1}, body->arena,
                       model_chosen(model));
}

static const char *cell_text(struct arena *arena, const struct view_column *column,
                             const struct line_item *item)
{
    if (column->form == FORM_NODES)
        return hosts_shorten(arena, hostlist_fold(arena, item->nodes));
    return form_is_text(column->form)
               ? text_or(item->labels[column->field], "-")
               : marks_figure(arena, column->form, item->figures[column->field]);
}

/* A width of 0 leaves a column out. Spare room goes to those that want it, a little at a time. */
static void lay_out(const struct body *body, struct listing shown, int widths[MAX_COLUMNS])
{
    const struct view_column *columns = model_view(body->model)->columns;
    int wanted[MAX_COLUMNS] = {0}, spare = body->terminal->width - GUTTER;
    for (int c = 0; columns[c].heading; c++) {
        const struct view_column *column = &columns[c];
        if (body->terminal->width < column->from_width && c != model_place(body->model)->sort)
            continue;
        widths[c] = column->width;
        spare -= widths[c] + 1;
        for (size_t i = 0; i < shown.count; i++) {
            if (column->form == FORM_CELLS)
                wanted[c] = most(wanted[c], (int)shown.items[i]->figures[FIGURE_GPUS]);
            else
                wanted[c] =
                    most(wanted[c], width_of_text(cell_text(body->arena, column, shown.items[i])));
        }
        if (column->form == FORM_SPARKLINE)
            wanted[c] = TRAIL_LENGTH;
        if (columns[c + 1].heading && column->form != FORM_CELLS)
            wanted[c] = least(wanted[c], WIDEST_TEXT);
    }
    for (int before = 0; spare > 0 && spare != before;) {
        before = spare;
        for (int c = 0; c < MAX_COLUMNS && spare > 0; c++) {
            if (widths[c] < wanted[c]) {
                widths[c]++;
                spare--;
            }
        }
    }
}

static int aligned(const struct view_column *column, int width)
{
    return form_is_text(column->form) || column->form == FORM_CELLS ? -width : width;
}

static void draw_headings(const struct body *body, const int *widths)
{
    const struct view_column *columns = model_view(body->model)->columns;
    const struct place *place = model_place(body->model);
    struct pen pen = {body->terminal, body->top, 0};
    pen_fill(&pen, STYLE_HEADING, " ", GUTTER);
    for (int c = 0; c < MAX_COLUMNS; c++) {
        if (!widths[c])
            continue;
        const char *heading = columns[c].heading;
        if (c == place->sort) {
            bool rises = view_sort_rises(&columns[c], place->reversed);
            heading =
                arena_printf(body->arena, "%s%s", heading,
                             body->terminal->unicode ? (rises ? "▴" : "▾") : (rises ? "^" : "v"));
        }
        pen_field(&pen, STYLE_HEADING, aligned(&columns[c], widths[c]), heading);
        pen_put(&pen, STYLE_HEADING, " ");
    }
    pen_fill(&pen, STYLE_HEADING, " ", body->terminal->width);
}

/* A holder of shares gets no sparkline, because the card's history is not its own. */
static const struct trail *trail_of(const struct model *model, const struct line_item *item)
{
    const Pb__Gpu *gpu =
        watched_find_gpu(model->watch, item->labels[LABEL_NODE], item->labels[LABEL_GPU]);
    const struct gpu_trails *trails =
        gpu && item->figures[FIGURE_GPUS] > 0 ? history_of_gpu(model->history, gpu) : NULL;
    return trails ? &trails->busy : NULL;
}

static enum style cell_style(const struct view_column *column, const struct line_item *item)
{
    if (form_is_text(column->form))
        return !item->labels[column->field] ? STYLE_FAINT
               : column->form == FORM_STATE ? marks_word_style(item->labels[column->field])
                                            : STYLE_PLAIN;
    double value = item->figures[column->field];
    if (column->form == FORM_AGE)
        return item->labels[LABEL_STATE] ? STYLE_BAD : STYLE_FAINT;
    if (isnan(value) || (value == 0 && column->field != FIGURE_INDEX))
        return STYLE_FAINT;
    return column->field == FIGURE_UNAVAILABLE ? STYLE_BAD
           : column->field == FIGURE_IDLE      ? STYLE_NOTICE
           : column->field == FIGURE_FREE      ? STYLE_GOOD
                                               : STYLE_PLAIN;
}

static void draw_line(struct pen pen, const struct body *body, const struct line_item *item,
                      const int *widths)
{
    bool chosen = item == model_chosen(body->model);
    enum style ground = chosen ? STYLE_CHOSEN : STYLE_PLAIN;
    pen_put(&pen, ground, chosen ? ">" : " ");
    pen_put(&pen, chosen ? ground : STYLE_NOTICE, item->simulated ? "*" : " ");
    for (int c = 0; c < MAX_COLUMNS; c++) {
        const struct view_column *column = &model_view(body->model)->columns[c];
        if (!widths[c])
            continue;
        if (column->form == FORM_CELLS)
            put_node_cells(&pen, body, item, widths[c]);
        else if (column->form == FORM_METER)
            marks_put_meter(&pen, item->figures[column->field], widths[c]);
        else if (column->form == FORM_SPARKLINE)
            marks_put_sparkline(&pen, trail_of(body->model, item), widths[c]);
        else
            pen_field(&pen, chosen ? ground : cell_style(column, item), aligned(column, widths[c]),
                      cell_text(body->arena, column, item));
        pen_put(&pen, ground, " ");
    }
    pen_fill(&pen, ground, " ", body->terminal->width);
}

static void draw_problem_note(struct pen pen, struct arena *arena, const struct line_item *item)
{
    int end = pen.y + PROBLEM_NOTE_LINES;
    pen_fill(&pen, STYLE_FAINT, pen.terminal->unicode ? "─" : "-", pen.terminal->width);
    pen = (struct pen){pen.terminal, pen.y + 1, 1};
    pen_wrap(&pen, STYLE_PLAIN, text_or(item->labels[LABEL_MESSAGE], ""), end - pen.y - 1);
    if (item->labels[LABEL_FIX])
        pen_wrap(&pen, STYLE_GOOD, arena_printf(arena, "fix: %s", item->labels[LABEL_FIX]),
                 end - pen.y);
}

void draw_table(struct body *body)
{
    struct model *model = body->model;
    bool headed = body->height > 1;
    bool noted = model_view(model) == &views[VIEW_PROBLEMS] && body->height >= NOTE_FROM_HEIGHT;
    int rows = body->height - headed - (noted ? PROBLEM_NOTE_LINES : 0), widths[MAX_COLUMNS] = {0};
    size_t first = scroll_to_cursor(model, 1, rows);
    struct listing shown = {model->listing.items + first,
                            (size_t)least(rows, (int)(model->listing.count - first))};
    lay_out(body, shown, widths);
    if (headed)
        draw_headings(body, widths);
    for (size_t i = 0; i < shown.count; i++)
        draw_line((struct pen){body->terminal, body->top + headed + (int)i, 0}, body,
                  shown.items[i], widths);
    if (noted)
        draw_problem_note((struct pen){body->terminal, body->top + headed + rows, 0}, body->arena,
                          model_chosen(model));
}
