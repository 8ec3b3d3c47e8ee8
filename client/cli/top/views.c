#include "cli/top/views.h"

#include "base/text.h"

#include <math.h>

/* The map only sorts by these. */
static const struct view_column map_columns[MAX_COLUMNS] = {
    {"NODE", FORM_TEXT, LABEL_NODE, 0, 0},     {"TYPE", FORM_TEXT, LABEL_TYPE, 0, 0},
    {"FREE", FORM_COUNT, FIGURE_FREE, 0, 0},   {"UNAVAIL", FORM_COUNT, FIGURE_UNAVAILABLE, 0, 0},
    {"BUSY", FORM_PERCENT, FIGURE_BUSY, 0, 0},
};

static const struct view_column nodes_columns[MAX_COLUMNS] = {
    {"NODE", FORM_TEXT, LABEL_NODE, 8, 0},
    {"TYPE", FORM_TEXT, LABEL_TYPE, 8, 64},
    {"GPUS", FORM_CELLS, FIGURE_GPUS, 8, 0},
    {"FREE", FORM_COUNT, FIGURE_FREE, 5, 0},
    {"UNAVAIL", FORM_COUNT, FIGURE_UNAVAILABLE, 8, 56},
    {"IDLE", FORM_COUNT, FIGURE_IDLE, 5, 100},
    {"SHARES", FORM_COUNT, FIGURE_SHARES, 7, 120},
    {"BUSY", FORM_PERCENT, FIGURE_BUSY, 5, 0},
    {"", FORM_METER, FIGURE_BUSY, 10, 100},
    {"MEM", FORM_SIZE, FIGURE_MEMORY, 5, 56},
    {"POWER", FORM_WATTS, FIGURE_POWER, 6, 80},
    {"TEMP", FORM_CELSIUS, FIGURE_HEAT, 5, 80},
    {"AGE", FORM_AGE, FIGURE_AGE, 5, 0},
};

static const struct view_column jobs_columns[MAX_COLUMNS] = {
    {"JOB", FORM_TEXT, LABEL_NAME, 13, 0},       {"USER", FORM_TEXT, LABEL_USER, 8, 0},
    {"GPUS", FORM_COUNT, FIGURE_GPUS, 5, 0},     {"SHARES", FORM_COUNT, FIGURE_SHARES, 7, 48},
    {"IDLE", FORM_COUNT, FIGURE_IDLE, 5, 56},    {"BUSY", FORM_PERCENT, FIGURE_BUSY, 5, 0},
    {"", FORM_METER, FIGURE_BUSY, 10, 80},       {"MEM", FORM_SIZE, FIGURE_MEMORY, 5, 64},
    {"POWER", FORM_WATTS, FIGURE_POWER, 6, 110}, {"TYPE", FORM_TEXT, LABEL_TYPE, 8, 100},
    {"NODES", FORM_NODES, LABEL_NODE, 8, 72},
};

static const struct view_column users_columns[MAX_COLUMNS] = {
    {"USER", FORM_TEXT, LABEL_NAME, 8, 0},
    {"JOBS", FORM_COUNT, FIGURE_JOBS, 5, 0},
    {"NODES", FORM_COUNT, FIGURE_NODES, 6, 64},
    {"GPUS", FORM_COUNT, FIGURE_GPUS, 5, 0},
    {"SHARES", FORM_COUNT, FIGURE_SHARES, 7, 48},
    {"IDLE", FORM_COUNT, FIGURE_IDLE, 5, 48},
    {"BUSY", FORM_PERCENT, FIGURE_BUSY, 5, 0},
    {"", FORM_METER, FIGURE_BUSY, 10, 86},
    {"MEM", FORM_SIZE, FIGURE_MEMORY, 5, 56},
    {"POWER", FORM_WATTS, FIGURE_POWER, 6, 72},
    {"UNCLAIMED", FORM_COUNT, FIGURE_UNCLAIMED, 10, 74},
};

static const struct view_column problems_columns[MAX_COLUMNS] = {
    {"LEVEL", FORM_STATE, LABEL_STATE, 7, 0},
    {"CODE", FORM_TEXT, LABEL_NAME, 10, 0},
    {"NODES", FORM_NODES, LABEL_NODE, 8, 0},
    {"MESSAGE", FORM_TEXT, LABEL_MESSAGE, 12, 56},
};

static const struct view_column gpus_columns[MAX_COLUMNS] = {
    {"NODE", FORM_TEXT, LABEL_NODE, 7, 0},      {"GPU", FORM_COUNT, FIGURE_INDEX, 4, 0},
    {"TYPE", FORM_TEXT, LABEL_TYPE, 8, 110},    {"STATE", FORM_STATE, LABEL_STATE, 9, 0},
    {"BUSY", FORM_PERCENT, FIGURE_BUSY, 5, 0},  {"", FORM_SPARKLINE, FIGURE_BUSY, 12, 80},
    {"MEM", FORM_SIZE, FIGURE_MEMORY, 5, 40},   {"POWER", FORM_WATTS, FIGURE_POWER, 6, 100},
    {"TEMP", FORM_CELSIUS, FIGURE_HEAT, 5, 72}, {"SHARES", FORM_COUNT, FIGURE_SHARES, 7, 100},
    {"JOB", FORM_TEXT, LABEL_NAME, 13, 56},     {"USER", FORM_TEXT, LABEL_USER, 6, 64},
};

const struct view views[VIEWS] = {
    [VIEW_MAP] = {"Map", "node", SUBJECT_NODE, 0, map_columns},
    [VIEW_NODES] = {"Nodes", "node", SUBJECT_NODE, 0, nodes_columns},
    [VIEW_JOBS] = {"Jobs", "job", SUBJECT_JOB, 2, jobs_columns},
    [VIEW_USERS] = {"Users", "user", SUBJECT_USER, 3, users_columns},
    [VIEW_PROBLEMS] = {"Problems", "problem", SUBJECT_PROBLEM, 0, problems_columns},
    [VIEW_GPUS] = {"GPUs", "GPU", SUBJECT_NODE, 0, gpus_columns},
};

int view_next_sort(const struct view *view, int column, int step)
{
    do
        column = (column + step + MAX_COLUMNS) % MAX_COLUMNS;
    while (!*text_or(view->columns[column].heading, ""));
    return column;
}

bool view_sort_rises(const struct view_column *column, bool reversed)
{
    return (form_is_text(column->form) || column->field == FIGURE_INDEX) != reversed;
}

struct order {
    const struct view_column *column;
    int sign;
};

static int compare_lines(const void *left, const void *right, void *context)
{
    const struct line_item *a = *(struct line_item *const *)left,
                           *b = *(struct line_item *const *)right;
    const struct order *order = context;
    int field = order->column->field, result;
    if (form_is_text(order->column->form)) {
        const char *x = a->labels[field], *y = b->labels[field];
        result = x && y ? order->sign * text_compare(x, y) : COMPARE(!x, !y);
    } else {
        double x = a->figures[field], y = b->figures[field];
        result =
            isnan(x) || isnan(y) ? COMPARE(!!isnan(x), !!isnan(y)) : order->sign * COMPARE(x, y);
    }
    return result ? result : COMPARE(a->position, b->position);
}

void view_sort(struct listing listing, const struct view_column *column, bool reversed)
{
    struct order order = {column, view_sort_rises(column, reversed) ? 1 : -1};
    if (listing.count)
        qsort_r(listing.items, listing.count, sizeof(*listing.items), compare_lines, &order);
}
