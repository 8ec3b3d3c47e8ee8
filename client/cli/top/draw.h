/* Draws the model, and changes nothing in it but the scroll positions. */
#pragma once
#include "cli/top/marks.h"
#include "cli/top/model.h"

void draw_frame(struct terminal *terminal, struct model *model);

/* The lines between the totals and the keys. */
struct body {
    const struct terminal *terminal;
    struct arena *arena;
    struct model *model;
    int top, height;
    int line;        /* On a page, the next to be written. */
    bool incomplete; /* The page is about to grow. */
};

void draw_map(struct body *body);
void draw_table(struct body *body);

/* These two are pages, which scroll as a whole. */
void draw_gpu(struct body *body);
void draw_help(struct body *body);

/* A pen for a page's next line, which writes nothing if that is out of sight. */
static inline struct pen body_next_line(struct body *body)
{
    int y = body->line++ - (int)body->model->scroll;
    return (struct pen){body->terminal, y >= 0 && y < body->height ? body->top + y : -1, 1};
}
