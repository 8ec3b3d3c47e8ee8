/* `history`: the series of the cards that a request selects. */
#include "base/text.h"
#include "gres/hostlist.h"
#include "history/answers.h"
#include "history/calendar.h"
#include "history/series_file.h"

#define MAX_POINTS 10000 /* In one series. */
#define POINTS_PER_PAGE 20000
#define MAX_NODE_STEPS 5000000 /* For a mean, which has no pages. This many take seconds. */

/* The times in which the selected people had one GPU. */
struct spans {
    struct span {
        wall_ms from, to;
    } * items;
    size_t count;
};

struct card {
    int64_t id;
    Pb__HistorySeries *series;
    bool *held; /* For each stored step of the period, or NULL if all are wanted. */
    struct series_step *steps;
};

struct plot {
    struct reading *reading;
    struct arena *arena, *scratch; /* The second is for one node. */
    struct selection selection;
    struct ledger_scan scan;
    struct hash_map spans, held_nodes; /* Empty unless people are selected. */
    struct span extent;                /* Of all the spans. */

    wall_ms start; /* Of the first step. */
    int64_t step_ms;
    size_t n_steps;
    struct card *cards; /* The node's. */
    size_t n_cards, last_card;
};

struct node_row {
    int64_t id;
    const char *name;
};

static bool add_span(void *context, const struct use_row *row)
{
    struct plot *plot = context;
    struct gpu_label gpu = ledger_scan_gpu(&plot->scan, row);
    uint64_t node = hash_text(0, gpu.node), key = hash_text(node, gpu.device);
    struct spans *spans = hash_map_get(&plot->spans, key);
    if (!spans) {
        spans = ARENA_NEW(plot->arena, struct spans);
        hash_map_put(plot->arena, &plot->spans, key, spans);
        hash_map_put(plot->arena, &plot->held_nodes, node, NULL);
    }
    /* Unclaimed use comes and goes within its day. */
    for (const struct curve_point *to = &row->use.points[1]; to <= day_use_last(&row->use); to++) {
        struct span span = {to[-1].time, to->time};
        if (to->sums.of[SUM_HELD_MS] == to[-1].sums.of[SUM_HELD_MS])
            continue;
        if (spans->count && spans->items[spans->count - 1].to == span.from)
            spans->items[spans->count - 1].to = span.to;
        else
            ARENA_APPEND(plot->arena, spans->items, spans->count, span);
        plot->extent.from = span.from < plot->extent.from ? span.from : plot->extent.from;
        plot->extent.to = span.to > plot->extent.to ? span.to : plot->extent.to;
    }
    return true;
}

static void add_point(void *context, const struct series_point *point)
{
    struct plot *plot = context;
    wall_ms time = point->time_s * 1000;
    int64_t stored_ms = plot->reading->step_ms;
    if (time + stored_ms <= plot->selection.since || time < plot->start ||
        time >= plot->selection.until)
        return;
    /* A card's points come together, and the next card's after them. */
    for (size_t tried = 0; plot->cards[plot->last_card].id != point->gpu; tried++) {
        if (tried == plot->n_cards)
            return;
        plot->last_card = (plot->last_card + 1) % plot->n_cards;
    }
    const struct card *card = &plot->cards[plot->last_card];
    if (!card->held || card->held[(time - plot->start) / stored_ms])
        series_step_add_point(&card->steps[(time - plot->start) / plot->step_ms], point);
}

static bool *mark_held(const struct plot *plot, const struct spans *spans)
{
    int64_t stored_ms = plot->reading->step_ms;
    int64_t count = (plot->selection.until - plot->start) / stored_ms + 1;
    bool *held = arena_alloc(plot->scratch, (size_t)count);
    for (const struct span *span = spans->items; span < spans->items + spans->count; span++)
        for (int64_t i = span->from > plot->start ? (span->from - plot->start) / stored_ms : 0;
             i < count && plot->start + i * stored_ms < span->to; i++)
            held[i] = true;
    return held;
}

static void find_cards(struct plot *plot, const struct node_row *node)
{
    struct history_file *file = &plot->reading->series;
    struct arena *arena = plot->arena;
    arena_reset(plot->scratch);
    plot->cards = NULL;
    plot->n_cards = plot->last_card = 0;
    sqlite3_stmt *row = SQL(file,
                            "SELECT id, device, type, gpu_index, memory_bytes, simulated FROM gpu "
                            "WHERE node = ? ORDER BY gpu_index < 0, gpu_index, device",
                            SQL_NUMBER(node->id));
    while (sql_next(file, row)) {
        const char *device = text_or(sql_column_text(arena, row, 1), "");
        const char *type = sql_column_text(arena, row, 2);
        const struct spans *spans =
            hash_map_get(&plot->spans, hash_text(hash_text(0, node->name), device));
        if (plot->spans.count ? !spans : !selection_takes_type(&plot->selection, type))
            continue;
        Pb__HistorySeries *series = PB_NEW(arena, history_series);
        series->id = arena_concat(arena, node->name, "/", device);
        series->node = (char *)node->name;
        series->type = (char *)type;
        if (sqlite3_column_int64(row, 3) >= 0)
            PB_SET(series, index, (uint32_t)sqlite3_column_int64(row, 3));
        if (sqlite3_column_int64(row, 4) > 0)
            PB_SET(series, memory_bytes, (uint64_t)sqlite3_column_int64(row, 4));
        series->has_simulated = series->simulated = sqlite3_column_int(row, 5) != 0;
        ARENA_APPEND(
            plot->scratch, plot->cards, plot->n_cards,
            (struct card){sqlite3_column_int64(row, 0), series,
                          spans ? mark_held(plot, spans) : NULL,
                          arena_alloc(plot->scratch, plot->n_steps * sizeof(struct series_step))});
    }
}

/* Returns how many points it has. */
static size_t add_series(const struct plot *plot, const struct card *card, bool mean,
                         Pb__HistoryReply *reply)
{
    for (size_t i = 0; i < plot->n_steps; i++) {
        if (!card->steps[i].gpus)
            continue;
        Pb__HistoryPoint *point = PB_NEW(plot->arena, history_point);
        point->time = calendar_format_time(plot->arena, plot->start + (int64_t)i * plot->step_ms);
        series_step_describe(&card->steps[i], plot->step_ms, point);
        if (mean)
            PB_SET(point, gpus, card->steps[i].gpus);
        PB_ADD(plot->arena, card->series, points, point);
    }
    if (card->series->n_points)
        PB_ADD(plot->arena, reply, series, card->series);
    return card->series->n_points;
}

static void add_to_mean(const struct plot *plot, const struct card *card, struct card *mean)
{
    bool any = false;
    for (size_t i = 0; i < plot->n_steps; i++) {
        series_step_add_card(&mean->steps[i], &card->steps[i]);
        any = any || card->steps[i].gpus;
    }
    if (any && card->series->memory_bytes > mean->series->memory_bytes)
        PB_SET(mean->series, memory_bytes, card->series->memory_bytes);
    if (any && card->series->simulated)
        PB_SET(mean->series, simulated, true);
}

static int compare_nodes(const void *left, const void *right)
{
    return text_compare(((const struct node_row *)left)->name,
                        ((const struct node_row *)right)->name);
}

static struct node_row *find_nodes(const struct plot *plot, const char *after, size_t *count)
{
    struct history_file *file = &plot->reading->series;
    const struct selection *selection = &plot->selection;
    struct node_row *nodes = NULL;
    for (sqlite3_stmt *row = SQL(file, "SELECT id, name FROM node"); sql_next(file, row);) {
        const char *name = sql_column_text(plot->arena, row, 1);
        if (name && (!selection->nodes || hostlist_contains(selection->nodes, name)) &&
            (!selection_names_owners(selection) ||
             hash_map_has(&plot->held_nodes, hash_text(0, name))) &&
            (!after || text_compare(name, after) > 0))
            ARENA_APPEND(plot->arena, nodes, *count,
                         (struct node_row){sqlite3_column_int64(row, 0), name});
    }
    sort(nodes, *count, sizeof(*nodes), compare_nodes);
    return nodes;
}

/* Narrows the period to what can have points, and divides it into steps. */
static void lay_out(struct plot *plot, const Pb__HistoryRequest *request)
{
    struct selection *selection = &plot->selection;
    struct history_file *file = &plot->reading->series;
    int64_t stored_ms = plot->reading->step_ms;
    wall_ms now = plot->reading->question->now;
    selection->until = selection->until <= now ? selection->until : now + 1;
    if (selection->jobs.count && plot->spans.count && !request->since) {
        selection->since = plot->extent.from;
        selection->until = plot->extent.to < selection->until ? plot->extent.to : selection->until;
    }
    wall_ms first = MS_PER_DAY * SQL_GET(file, now / MS_PER_DAY, "SELECT min(day) FROM day");
    first = first > selection->since ? first : selection->since;
    first = first < selection->until ? first : selection->until;

    int64_t most = request->points && request->points < MAX_POINTS ? request->points : MAX_POINTS;
    plot->start = first - first % stored_ms;
    int64_t stored_steps = (selection->until - plot->start + stored_ms - 1) / stored_ms;
    plot->step_ms = stored_ms * (stored_steps > most ? (stored_steps + most - 1) / most : 1);
    plot->n_steps = (size_t)((selection->until - plot->start + plot->step_ms - 1) / plot->step_ms);
}

static void add_nodes(struct plot *plot, const Pb__HistoryRequest *request, Pb__HistoryReply *reply)
{
    size_t n_nodes = 0, points = 0;
    const struct node_row *nodes =
        find_nodes(plot, request->mean ? NULL : request->page_token, &n_nodes);
    struct history_file *file = &plot->reading->series;
    if (request->mean &&
        n_nodes * plot->n_steps * (size_t)(plot->step_ms / plot->reading->step_ms) >
            MAX_NODE_STEPS) {
        error_set(&plot->reading->question->err, ERR_INVALID,
                  "that is too much to take the mean of; ask for fewer nodes or a shorter period, "
                  "or for a report by day");
        return;
    }
    struct card mean = {.series = PB_NEW(plot->arena, history_series),
                        .steps =
                            arena_alloc(plot->arena, plot->n_steps * sizeof(struct series_step))};
    mean.series->id = "mean";
    for (size_t n = 0; n < n_nodes && !file->err.code && !reply->next_page_token; n++) {
        find_cards(plot, &nodes[n]);
        if (plot->n_cards)
            series_file_read(file, nodes[n].id, plot->start, plot->selection.until, add_point,
                             plot);
        for (size_t i = 0; i < plot->n_cards; i++) {
            if (request->mean)
                add_to_mean(plot, &plot->cards[i], &mean);
            else
                points += add_series(plot, &plot->cards[i], false, reply);
        }
        if (points >= POINTS_PER_PAGE && n + 1 < n_nodes)
            reply->next_page_token = (char *)nodes[n].name;
    }
    add_series(plot, &mean, true, reply);
}

void read_series(struct reading *reading)
{
    struct history_question *question = reading->question;
    const Pb__HistoryRequest *request = question->request->history;
    struct arena *arena = question->arena;
    AUTO(arena) scratch = arena_new();
    struct plot plot = {reading, arena, scratch, .extent = {INT64_MAX, INT64_MIN}};
    struct selection *selection = &plot.selection;
    bool of_jobs = request->filter && strings_split(arena, request->filter->jobs, ",").count;
    if (!selection_read(question, request->filter, request->since, request->until, of_jobs ? 0 : 1,
                        selection, &question->err))
        return;
    if (selection_names_owners(selection)) {
        selection_keep_to_caller(selection, question);
        plot.scan = (struct ledger_scan){&reading->ledger, arena, selection, .whole_curves = true};
        ledger_scan_uses(&plot.scan, ledger_scan_days(&plot.scan), add_span, &plot);
    }

    Pb__HistoryReply *reply = question->reply->history = PB_NEW(arena, history_reply);
    lay_out(&plot, request);
    add_nodes(&plot, request, reply);
    PB_SET(reply, step_ms, (uint64_t)plot.step_ms);
    PB_SET(reply, age_ms, question->age_ms);
    reply->since = calendar_format_time(arena, selection->since ? selection->since : plot.start);
    reply->until = calendar_format_time(arena, selection->until);
}
