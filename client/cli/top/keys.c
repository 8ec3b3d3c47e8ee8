#include "cli/top/keys.h"

#include "cli/top/terminal.h"

#include <string.h>

#define FAR INT32_MAX

static void relist_from_top(struct model *model)
{
    model_move(model, -FAR);
    model_relist(model);
}

static void type(struct model *model, int key)
{
    char *filter = model_place(model)->filter;
    size_t length = strlen(filter);
    model->typing = key != PRESSED_ENTER && key != PRESSED_ESCAPE;
    if (key == PRESSED_ESCAPE) {
        length = 0;
    } else if (key == PRESSED_BACKSPACE) {
        while (length && (filter[--length] & 0xc0) == 0x80)
            continue; /* A whole UTF-8 character goes. */
    } else if (key >= ' ' && key < PRESSED_NOTHING && length < MAX_FILTER) {
        filter[length++] = (char)key;
    } else {
        return;
    }
    filter[length] = '\0';
    relist_from_top(model);
}

static bool move(struct model *model, int key)
{
    ptrdiff_t row = (ptrdiff_t)model->per_row, page = (ptrdiff_t)model->per_page;
    ptrdiff_t across = model->tab == VIEW_MAP && model->depth == DEPTH_VIEW;
    const struct {
        int key, letter;
        ptrdiff_t lines;
    } moves[] = {
        {PRESSED_UP, 'k', -row},      {PRESSED_DOWN, 'j', row},      {PRESSED_LEFT, 'h', -across},
        {PRESSED_RIGHT, 'l', across}, {PRESSED_PAGE_UP, 'b', -page}, {PRESSED_PAGE_DOWN, ' ', page},
        {PRESSED_HOME, 'g', -FAR},    {PRESSED_END, 'G', FAR},
    };
    for (size_t i = 0; i < ARRAY_LEN(moves); i++) {
        if (key == moves[i].key || key == moves[i].letter) {
            model_move(model, moves[i].lines);
            return true;
        }
    }
    return false;
}

static void show_tab(struct model *model, int tab)
{
    model->tab = tab;
    model->depth = DEPTH_VIEW;
    model_relist(model);
}

static void arrange(struct model *model, int key)
{
    struct place *place = model_place(model);
    if (key == '/') {
        model->typing = true;
    } else if (key == 's' || key == 'S') {
        place->sort = view_next_sort(model_view(model), place->sort, key == 's' ? 1 : -1);
        place->reversed = false;
        relist_from_top(model);
    } else if (key == 'r') {
        place->reversed = !place->reversed;
        relist_from_top(model);
    }
}

void keys_press(struct model *model, int key)
{
    if (key == PRESSED_OTHER)
        return;
    if (model->typing) {
        type(model, key);
    } else if (move(model, key)) {
        return;
    } else if (key == 'q') {
        model->quitting = true;
    } else if (model->helping || key == '?') {
        model->helping = !model->helping;
        model->scroll = 0;
    } else if (key >= '1' && key < '1' + VIEW_GPUS) {
        show_tab(model, key - '1');
    } else if (key == '\t') {
        show_tab(model, (model->tab + 1) % VIEW_GPUS);
    } else if (key == PRESSED_ENTER) {
        model_open(model);
    } else if (key == PRESSED_ESCAPE || key == PRESSED_BACKSPACE) {
        model_back(model);
    } else if (model->depth != DEPTH_GPU) {
        arrange(model, key);
    }
}
