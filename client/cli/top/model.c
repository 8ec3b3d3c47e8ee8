#include "cli/top/model.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>

static void keep(char **slot, const char *text)
{
    free(*slot);
    *slot = text ? xstrdup(text) : NULL;
}

void model_start(struct model *model, const struct gpuroll_watch *watch, const struct usage *usage)
{
    *model = (struct model){watch, .history = history_new(), .usage = usage, .per_row = 1,
                            .arena = arena_new()};
    for (size_t i = 0; i < VIEWS; i++)
        model->places[i].sort = views[i].first_sort;
}

void model_clear(struct model *model)
{
    for (size_t i = 0; i < VIEWS; i++)
        free(model->places[i].chosen);
    free(model->opened_key);
    free(model->opened_name);
    free(model->opened_node);
    free(model->opened_gpu);
    gpuroll_watch_close(model->detail);
    history_free(model->history);
    arena_free(model->arena);
}

const struct view *model_view(const struct model *model)
{
    return &views[model->depth == DEPTH_VIEW ? model->tab : VIEW_GPUS];
}

struct place *model_place(struct model *model)
{
    return &model->places[model_view(model) - views];
}

const struct line_item *model_chosen(struct model *model)
{
    return model->listing.count ? model->listing.items[model_place(model)->cursor] : NULL;
}

struct usage_question model_question(const struct model *model)
{
    enum subject subject = views[model->tab].subject;
    bool listing_gpus = model->depth == DEPTH_GPUS;
    if (model->depth == DEPTH_GPU)
        return (struct usage_question){USAGE_OF_HOLDERS, .node = model->opened_node};
    if (subject == SUBJECT_JOB)
        return listing_gpus ? (struct usage_question){USAGE_OF_HOLDERS, .job = model->opened_key}
                            : (struct usage_question){.kind = USAGE_OF_JOBS};
    if (subject == SUBJECT_USER)
        return listing_gpus ? (struct usage_question){USAGE_OF_HOLDERS, .user = model->opened_key}
                            : (struct usage_question){.kind = USAGE_OF_USERS};
    return (struct usage_question){.kind = USAGE_NOTHING};
}

void model_take(struct model *model, const Pb__Update *update, mono_ns now)
{
    if (update->kind == PB__UPDATE_KIND__UPDATE_KIND_FINDINGS)
        return;
    if (update->kind == PB__UPDATE_KIND__UPDATE_KIND_LOST) {
        snprintf(model->trouble, sizeof(model->trouble), "%s", text_or(update->cause, ""));
        return;
    }
    if (update->kind == PB__UPDATE_KIND__UPDATE_KIND_SNAPSHOT)
        snprintf(model->fallback, sizeof(model->fallback), "%s%s",
                 update->fallback ? text_or(update->aggregator, "unnamed") : "",
                 update->fallback && !update->authority ? ", not the authority" : "");
    model->trouble[0] = '\0';
    model->started = true;
    model->updated_at = now;
    history_take(model->history, model->watch, update, now);
}

static struct source source_of(const struct model *model)
{
    return (struct source){model->watch, model->history, model->usage, .now = model->now};
}

void model_relist(struct model *model)
{
    struct place *place = model_place(model);
    struct source source = source_of(model);
    enum subject subject = views[model->tab].subject;
    arena_reset(model->arena);
    model->listing = (struct listing){0};
    if (model->depth == DEPTH_GPU)
        return;

    source.search = search_parse(model->arena, place->filter);
    struct listing listing = model->listing =
        model->depth == DEPTH_VIEW
            ? listing_of(model->arena, &source, subject)
            : listing_of_gpus(model->arena, &source, subject, model->opened_key);
    view_sort(listing, &model_view(model)->columns[place->sort], place->reversed);

    if (place->cursor >= listing.count)
        place->cursor = listing.count ? listing.count - 1 : 0;
    for (size_t i = 0; place->chosen && i < listing.count; i++)
        if (text_equal(listing.items[i]->labels[LABEL_KEY], place->chosen))
            place->cursor = i;
}

void model_refresh(struct model *model, mono_ns now)
{
    model->now = now;
    struct source source = source_of(model);
    model->totals = listing_totals(&source);
    if (model->started)
        trail_add(&model->busy,
                  gpuroll_watch_is_live(model->watch) ? model->totals.busy_percent : NAN);
    model_relist(model);
}

static size_t moved(size_t from, ptrdiff_t lines, size_t most)
{
    if (lines < 0)
        return (size_t)-lines < from ? from - (size_t)-lines : 0;
    return from + (size_t)lines < most ? from + (size_t)lines : most;
}

void model_move(struct model *model, ptrdiff_t lines)
{
    struct place *place = model_place(model);
    if (model->helping || model->depth == DEPTH_GPU) {
        model->scroll = moved(model->scroll, lines, INT16_MAX); /* draw_page limits it. */
        return;
    }
    place->cursor = moved(place->cursor, lines, model->listing.count - (model->listing.count > 0));
    keep(&place->chosen, place->cursor ? model_chosen(model)->labels[LABEL_KEY] : NULL);
}

void model_open(struct model *model)
{
    const struct line_item *item = model_chosen(model);
    if (!item)
        return;
    if (model->depth == DEPTH_VIEW) {
        struct place *gpus = &model->places[VIEW_GPUS];
        keep(&model->opened_key, item->labels[LABEL_KEY]);
        keep(&model->opened_name, item->labels[LABEL_NAME]);
        free(gpus->chosen);
        *gpus = (struct place){.sort = gpus->sort, .reversed = gpus->reversed};
    } else {
        keep(&model->opened_node, item->labels[LABEL_NODE]);
        keep(&model->opened_gpu, item->labels[LABEL_GPU]);
        gpuroll_watch_close(TAKE(model->detail));
        model->scroll = 0;
    }
    model->depth++;
    model_relist(model);
}

void model_back(struct model *model)
{
    if (model->depth != DEPTH_GPU && *model_place(model)->filter)
        *model_place(model)->filter = '\0';
    else if (model->depth != DEPTH_VIEW)
        model->depth--;
    model_relist(model);
}
