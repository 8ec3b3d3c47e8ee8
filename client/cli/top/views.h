/* What each view lists, in which columns, and how they sort. */
#pragma once
#include "cli/top/listing.h"

enum form {
    FORM_TEXT, /* These three show a label, */
    FORM_STATE,
    FORM_NODES,
    FORM_COUNT, /* and the rest a figure. */
    FORM_PERCENT,
    FORM_METER,
    FORM_SPARKLINE,
    FORM_CELLS,
    FORM_SIZE,
    FORM_WATTS,
    FORM_CELSIUS,
    FORM_AGE,
};

struct view_column {
    const char *heading; /* An empty one does not sort. */
    enum form form;
    int field;      /* An enum label or figure. */
    int width;      /* The least. Text grows into the room that is left. */
    int from_width; /* It is left out of a narrower window. */
};

#define MAX_COLUMNS 16

struct view {
    const char *name, *noun;
    enum subject subject;
    int first_sort;
    const struct view_column *columns; /* MAX_COLUMNS of them, ending in empty rows. */
};

enum {
    VIEW_MAP,
    VIEW_NODES,
    VIEW_JOBS,
    VIEW_USERS,
    VIEW_PROBLEMS,
    VIEW_GPUS, /* Reached through a line of one of the others. */
    VIEWS,
};

extern const struct view views[VIEWS];

static inline bool form_is_text(enum form form)
{
    return form <= FORM_NODES;
}

/* The next column that sorts, to the right or with a `step` of -1 to the left. */
int view_next_sort(const struct view *view, int column, int step);

/* Text and indexes rise, and other figures fall, unless it is reversed. */
bool view_sort_rises(const struct view_column *column, bool reversed);

/* The unknown comes last either way. */
void view_sort(struct listing listing, const struct view_column *column, bool reversed);
