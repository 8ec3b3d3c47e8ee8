/* What surrounds every view: the tabs, the totals, the age of the data and the keys. */
#include "cli/top/draw.h"

#include "base/text.h"
#include "base/units.h"

#include <math.h>

#define OLD_MS 10000
#define TOTALS_FROM_HEIGHT 12
#define NAME_FROM_WIDTH 40
#define ALL_TABS_FROM_WIDTH 72

static void draw_tabs(struct pen pen, const struct model *model)
{
    if (pen.terminal->width >= NAME_FROM_WIDTH)
        pen_put(&pen, STYLE_HEADING, " gpuroll ");
    for (int i = 0; i < VIEW_GPUS; i++)
        if (i == model->tab || pen.terminal->width >= ALL_TABS_FROM_WIDTH)
            pen_printf(&pen, i == model->tab ? STYLE_CHOSEN : STYLE_HEADING, " %d %s ", i + 1,
                       views[i].name);
    pen_fill(&pen, STYLE_HEADING, " ", pen.terminal->width);
}

/* In a narrow window the age covers the tabs, because it tells whether the rest can be trusted. */
static void draw_age(struct pen pen, struct arena *arena, const struct model *model)
{
    const struct totals *totals = &model->totals;
    bool live = gpuroll_watch_is_live(model->watch);
    double age_ms = totals->age_ms;
    if (!live && isnan(age_ms))
        age_ms = (double)(model->now - model->updated_at) / MILLISECOND;
    const char *alarm = !live                            ? (*model->trouble ? "LOST" : "RESYNC")
                        : age_ms > OLD_MS                ? "OLD"
                        : totals->stale && isnan(age_ms) ? "ALL STALE"
                                                         : NULL;
    size_t fetched = gpuroll_watch_fetched(model->watch);
    const char *text =
        fetched ? arena_printf(arena, " %s: %s so far ", model->started ? alarm : "loading",
                               format_count(arena, fetched, "node"))
        : !model->started ? " connecting "
        : isnan(age_ms)   ? arena_printf(arena, " %s ", text_or(alarm, "live"))
                          : arena_printf(arena, " %s, %s old ", text_or(alarm, "live"),
                                         marks_figure(arena, FORM_AGE, age_ms));
    pen.x = pen.terminal->width - width_of_text(text);
    pen.x = pen.x > 0 ? pen.x : 0;
    pen_put(&pen, alarm && model->started ? STYLE_ALARM : STYLE_HEADING, text);
}

static void draw_counts(struct pen pen, struct arena *arena, const struct totals *totals)
{
    pen_put(&pen, STYLE_STRONG, format_count(arena, totals->gpus, "GPU"));
    pen_printf(&pen, STYLE_PLAIN, " on %s", format_count(arena, totals->nodes, "node"));
    if (totals->simulated)
        pen_printf(&pen, STYLE_NOTICE, "  * %zu simulated", totals->simulated);
    if (totals->stale)
        pen_printf(&pen, STYLE_BAD, "  %zu stale", totals->stale);
    if (totals->errors)
        pen_printf(&pen, STYLE_BAD, "  %s", format_count(arena, totals->errors, "error"));
    if (totals->warnings)
        pen_printf(&pen, STYLE_NOTICE, "  %s", format_count(arena, totals->warnings, "warning"));
}

static void draw_states(struct pen pen, struct arena *arena, const struct totals *totals)
{
    static const Pb__State order[] = {PB__STATE__STATE_FREE, PB__STATE__STATE_ALLOCATED,
                                      PB__STATE__STATE_SHARED, PB__STATE__STATE_OCCUPIED,
                                      PB__STATE__STATE_UNAVAILABLE};
    for (size_t i = 0; i < ARRAY_LEN(order); i++) {
        const char *word = PB_WORD(arena, state, order[i]);
        size_t count = totals->states[order[i]];
        pen_printf(&pen, count ? marks_word_style(word) : STYLE_FAINT, "%zu %s   ", count, word);
    }
    /* An unavailable GPU can be held too, so this is not a sum of the counts before it. */
    pen_printf(&pen, STYLE_FAINT, "(%zu held)", totals->held);
}

static void draw_loads(struct pen pen, struct arena *arena, const struct model *model)
{
    const struct totals *totals = &model->totals;
    pen_put(&pen, STYLE_FAINT, "busy ");
    pen_put(&pen, STYLE_STRONG, marks_figure(arena, FORM_PERCENT, totals->busy_percent));
    pen_put(&pen, STYLE_FAINT, "   memory ");
    pen_put(&pen, STYLE_STRONG, marks_figure(arena, FORM_SIZE, totals->memory_used_bytes));
    if (!isnan(totals->memory_used_bytes))
        pen_printf(&pen, STYLE_PLAIN, "/%s", marks_figure(arena, FORM_SIZE, totals->memory_bytes));
    pen_put(&pen, STYLE_FAINT, "   power ");
    pen_put(&pen, STYLE_STRONG, marks_figure(arena, FORM_WATTS, totals->power_watts));
    pen_put(&pen, STYLE_PLAIN, "   ");
    marks_put_sparkline(&pen, &model->busy, pen.terminal->width - pen.x - 1);
}

/* Says where the user is, or else why the data is old. */
static void draw_rule(struct pen pen, struct arena *arena, struct model *model)
{
    const struct terminal *terminal = pen.terminal;
    const struct view *view = model_view(model);
    const struct place *place = model_place(model);
    if (model->started && !gpuroll_watch_is_live(model->watch)) {
        pen_printf(&pen, STYLE_ALARM, " Not live: %s; still trying",
                   *model->trouble ? model->trouble : "a new snapshot is needed");
        pen_fill(&pen, STYLE_ALARM, " ", terminal->width);
        return;
    }
    const char *dash = terminal->unicode ? "─" : "-";
    if (*model->fallback)
        pen_printf(&pen, STYLE_ALARM, " On another aggregator: %s ", model->fallback);
    pen_printf(&pen, STYLE_FAINT, "%s ", dash);
    if (model->helping) {
        pen_put(&pen, STYLE_STRONG, "Help ");
    } else if (model->depth == DEPTH_GPU) {
        pen_printf(&pen, STYLE_STRONG, "%s ", model->opened_gpu);
    } else if (model->started) {
        if (model->depth == DEPTH_GPUS)
            pen_printf(&pen, STYLE_STRONG, "%s %s: ", views[model->tab].noun, model->opened_name);
        pen_put(&pen, STYLE_STRONG, format_count(arena, model->listing.count, view->noun));
        if (*place->filter)
            pen_printf(&pen, STYLE_NOTICE, " matching '%s'", place->filter);
        pen_printf(&pen, STYLE_FAINT, " by %s%s ", view->columns[place->sort].heading,
                   place->reversed ? ", reversed" : "");
    }
    pen_fill(&pen, STYLE_FAINT, dash, terminal->width);
}

static void draw_keys(struct pen pen, struct model *model)
{
    static const char *const listed[] = {"?",     "help", "q",   "quit",    "1-5", "view",
                                         "Enter", "open", "Esc", "back",    "/",   "filter",
                                         "s",     "sort", "r",   "reverse", NULL};
    static const char *const paged[] = {"?",    "help", "q",      "quit", "Esc",
                                        "back", "j k",  "scroll", NULL};
    if (model->typing) {
        pen_printf(&pen, STYLE_STRONG, "filter: %s", model_place(model)->filter);
        pen_put(&pen, STYLE_CHOSEN, " ");
        pen_put(&pen, STYLE_FAINT, "  Enter keeps it, Esc clears it");
        return;
    }
    const char *const *keys = model->helping || model->depth == DEPTH_GPU ? paged : listed;
    for (; *keys; keys += 2) {
        pen_put(&pen, STYLE_STRONG, keys[0]);
        pen_printf(&pen, STYLE_FAINT, " %s  ", keys[1]);
    }
}

static void draw_page(struct body *body, void (*draw)(struct body *))
{
    /* The page is first drawn off the screen, to learn its length and limit the scrolling. */
    struct body unseen = *body;
    unseen.height = 0;
    draw(&unseen);
    size_t most = unseen.line > body->height ? (size_t)(unseen.line - body->height) : 0;
    size_t wanted = body->model->scroll;
    body->model->scroll = wanted < most ? wanted : most;
    draw(body);
    if (body->incomplete)
        body->model->scroll = wanted;
}

static void draw_body(struct body *body)
{
    struct model *model = body->model;
    model->per_row = 1;
    model->per_page = (size_t)body->height;
    if (model->helping || model->depth == DEPTH_GPU)
        draw_page(body, model->helping ? draw_help : draw_gpu);
    else if (!model->listing.count && model->started)
        pen_printf(&(struct pen){body->terminal, body->top, 1}, STYLE_FAINT, "no %ss%s",
                   model_view(model)->noun, *model_place(model)->filter ? " match" : "");
    else if (model->listing.count)
        (model_view(model) == &views[VIEW_MAP] ? draw_map : draw_table)(body);
}

void draw_frame(struct terminal *terminal, struct model *model)
{
    AUTO(arena) arena = arena_new();
    terminal_begin_frame(terminal);
    int y = 1;
    bool old = !gpuroll_watch_is_live(model->watch);
    terminal->faded = old;
    if (model->started && terminal->height >= TOTALS_FROM_HEIGHT) {
        draw_counts((struct pen){terminal, y++, 1}, arena, &model->totals);
        draw_states((struct pen){terminal, y++, 1}, arena, &model->totals);
        draw_loads((struct pen){terminal, y++, 1}, arena, model);
    }
    struct body body = {terminal, arena, model, .top = y + 1, .height = terminal->height - y - 2};
    terminal->faded = old && !model->helping;
    if (body.height > 0)
        draw_body(&body);

    terminal->faded = false;
    draw_tabs((struct pen){terminal, 0, 0}, model);
    draw_age((struct pen){terminal, 0, 0}, arena, model);
    draw_rule((struct pen){terminal, y, 0}, arena, model);
    if (body.height >= 0)
        draw_keys((struct pen){terminal, terminal->height - 1, 1}, model);
    terminal_end_frame();
}
