/* All that a frame shows: where the user is, and the lines that are listed there. */
#pragma once
#include "cli/top/views.h"

#define MAX_FILTER 120

enum depth {
    DEPTH_VIEW,
    DEPTH_GPUS, /* The GPUs of one of the view's lines. */
    DEPTH_GPU,
};

/* One view's sort order, cursor and filter, which are kept while another view is shown. */
struct place {
    int sort;
    bool reversed;
    size_t cursor, first_row;
    char *chosen; /* The key of the line that the cursor follows. NULL keeps it at the top. */
    char filter[MAX_FILTER + 1];
};

struct model {
    const struct gpuroll_watch *watch; /* Lean. */
    /* Follows the node of the GPU whose page is open, in full. NULL on any other screen. */
    struct gpuroll_watch *detail;
    struct history *history;
    const struct usage *usage;
    mono_ns now, updated_at;
    bool started;
    char fallback[256]; /* The aggregator that is followed, if it is not the first. */
    char trouble[1024]; /* Why the watch is not live, if that is known. */

    int tab; /* One of the views before VIEW_GPUS. */
    enum depth depth;
    struct place places[VIEWS];
    char *opened_key, *opened_name, *opened_node, *opened_gpu;
    size_t scroll; /* The first line shown of a GPU's page or the help. */
    bool typing, helping, quitting;
    size_t per_row, per_page; /* How many lines the last frame fitted. */

    struct arena *arena; /* Holds the listing. */
    struct listing listing;
    struct totals totals;
    struct trail busy;
};

void model_start(struct model *model, const struct gpuroll_watch *watch, const struct usage *usage);
void model_clear(struct model *model);

/* The view that is shown now, and its sort order, cursor and filter. */
const struct view *model_view(const struct model *model);
struct place *model_place(struct model *model);

/* NULL if nothing is listed. */
const struct line_item *model_chosen(struct model *model);

/* What must be fetched for the view that is shown. */
struct usage_question model_question(const struct model *model);

void model_take(struct model *model, const Pb__Update *update, mono_ns now);

/* model_relist rebuilds the listing from the mirror. model_refresh rebuilds the totals too. */
void model_relist(struct model *model);
void model_refresh(struct model *model, mono_ns now);

void model_move(struct model *model, ptrdiff_t lines);
void model_open(struct model *model);
void model_back(struct model *model);
