#include "cli/top/history.h"

#include "base/text.h"

#include "base/sparse_hash.h"
#include <math.h>

#define UNKNOWN UINT8_MAX

struct gpu_history {
    unsigned id_hash; /* Detects that another GPU has taken this position. */
    struct gpu_trails trails;
};

struct node_history {
    double reported_at_ms;
    struct gpu_history *gpus;
    size_t n_gpus;
    UT_hash_handle hh;
    char name[];
};

/* An engine or a process. */
struct part {
    const char *name;
    struct trail trail;
};

struct parts {
    struct arena *arena;
    struct part *items;
    size_t count;
};

struct history {
    struct node_history *nodes, *last_found;
    struct parts parts;
};

void trail_add(struct trail *trail, double percent)
{
    trail->points[trail->next] = !(percent >= 0) ? UNKNOWN : percent > 100 ? 100 : (uint8_t)percent;
    trail->next = (trail->next + 1) % TRAIL_LENGTH;
    trail->count += trail->count < TRAIL_LENGTH;
}

double trail_at(const struct trail *trail, size_t back)
{
    if (back >= trail->count)
        return NAN;
    uint8_t point = trail->points[(trail->next + TRAIL_LENGTH - 1 - back) % TRAIL_LENGTH];
    return point == UNKNOWN ? NAN : (double)point;
}

struct history *history_new(void)
{
    return xcalloc(1, sizeof(struct history));
}

static void node_free(struct node_history *node)
{
    free(node->gpus);
    free(node);
}

static void forget_nodes(struct history *history)
{
    struct node_history *node = history->nodes;
    HASH_CLEAR(hh, history->nodes);
    history->last_found = NULL;
    for (struct node_history *next; node; node = next) {
        next = node->hh.next;
        node_free(node);
    }
}

void history_free(struct history *history)
{
    if (!history)
        return;
    forget_nodes(history);
    history_forget_parts(history);
    free(history);
}

void history_forget_parts(struct history *history)
{
    arena_free(history->parts.arena);
    history->parts = (struct parts){0};
}

char *history_engine_name(struct arena *arena, const Pb__Engine *engine)
{
    return arena_printf(arena, "%s%s%s%s%s", text_or(engine->class_, "-"),
                        engine->instance ? " " : "", text_or(engine->instance, ""),
                        engine->has_tile ? arena_printf(arena, " tile %u", engine->tile) : "",
                        engine->has_gt ? arena_printf(arena, " gt %u", engine->gt) : "");
}

static char *process_name(struct arena *arena, const Pb__Process *process)
{
    return arena_printf(arena, "pid %u", process->pid);
}

static const struct trail *find_part(const struct parts *parts, const char *name)
{
    for (size_t i = 0; i < parts->count; i++)
        if (text_equal(parts->items[i].name, name))
            return &parts->items[i].trail;
    return NULL;
}

static void carry_part(struct parts *to, const struct parts *from, const char *name, double percent)
{
    const struct trail *old = find_part(from, name);
    struct part part = {name, old ? *old : (struct trail){.count = 0}};
    trail_add(&part.trail, percent);
    ARENA_APPEND(to->arena, to->items, to->count, part);
}

/* Keeps only the engines and processes in this sample, so that short-lived ones cannot pile up. */
void history_take_parts(struct history *history, const Pb__GpuLoad *load)
{
    struct parts next = {.arena = arena_new()};
    for (size_t i = 0; load && i < load->n_engines; i++)
        carry_part(&next, &history->parts, history_engine_name(next.arena, load->engines[i]),
                   FIGURE(load->engines[i], busy_percent));
    for (size_t i = 0; load && i < load->n_processes; i++)
        carry_part(&next, &history->parts, process_name(next.arena, load->processes[i]),
                   FIGURE(load->processes[i], busy_percent));
    history_forget_parts(history);
    history->parts = next;
}

static struct node_history *find_node(const struct history *history, const char *name)
{
    struct node_history *node = NULL;
    if (name)
        HASH_FIND_STR(history->nodes, name, node);
    return node;
}

static unsigned hash_id(const Pb__Gpu *gpu)
{
    unsigned hash;
    HASH_VALUE(gpu->id, strlen(gpu->id), hash);
    return hash;
}

static void take_node(struct history *history, const Pb__NodeState *state, mono_ns now)
{
    struct node_history *node = find_node(history, state->node);
    if (!node) {
        size_t size = strlen(state->node) + 1;
        node = xcalloc(1, sizeof(*node) + size);
        memcpy(node->name, state->node, size);
        HASH_ADD_KEYPTR(hh, history->nodes, node->name, strlen(node->name), node);
    }
    if (node->n_gpus != state->n_gpus) {
        free(node->gpus);
        node->gpus = xcalloc(state->n_gpus, sizeof(*node->gpus));
        node->n_gpus = state->n_gpus;
    }
    double age_ms = NAN, newest_ms = NAN;
    for (size_t i = 0; i < state->n_gpus; i++) {
        const Pb__Gpu *gpu = state->gpus[i];
        struct gpu_history *kept = &node->gpus[i];
        unsigned id_hash = hash_id(gpu);
        if (kept->id_hash != id_hash)
            *kept = (struct gpu_history){.id_hash = id_hash};
        trail_add(&kept->trails.busy, FIGURE(gpu->load, busy_percent));
        trail_add(&kept->trails.memory, watched_memory_percent(gpu));
        newest_ms = fmin(newest_ms, FIGURE(gpu, age_ms));
        if (!gpu->load || !gpu->load->condition)
            age_ms = fmax(age_ms, FIGURE(gpu, age_ms));
    }
    /* The node's age is that of its oldest working GPU, so that one stuck card does not make the
     * node look old. */
    age_ms = fmax(age_ms, newest_ms);
    node->reported_at_ms = (double)now / MILLISECOND - age_ms;
}

void history_take(struct history *history, const struct gpuroll_watch *watch,
                  const Pb__Update *update, mono_ns now)
{
    /* A snapshot follows a gap of unknown length, which a sparkline would hide. */
    if (update->kind == PB__UPDATE_KIND__UPDATE_KIND_SNAPSHOT) {
        forget_nodes(history);
        for (size_t i = 0; i < gpuroll_watch_count(watch); i++)
            take_node(history, watched_node(watch, i), now);
        return;
    }
    const Pb__NodeState *state = watched_find_node(watch, update->node);
    struct node_history *node = find_node(history, update->node);
    if (node && !state) {
        HASH_DEL(history->nodes, node);
        history->last_found = NULL;
        node_free(node);
    } else if (state && (update->kind == PB__UPDATE_KIND__UPDATE_KIND_LOAD || !node ||
                         (state->stale && update->n_gpus))) {
        take_node(history, state, now);
    }
}

double history_age_ms(struct history *history, const char *node, mono_ns now)
{
    /* Listings ask in the order in which the snapshot added the nodes, which saves the look-up. */
    struct node_history *kept = history->last_found ? history->last_found->hh.next : NULL;
    if (!kept || !text_equal(kept->name, node))
        kept = find_node(history, node);
    history->last_found = kept;
    return kept ? (double)now / MILLISECOND - kept->reported_at_ms : NAN;
}

const struct gpu_trails *history_of_gpu(const struct history *history, const Pb__Gpu *gpu)
{
    const struct node_history *node = find_node(history, gpu->node);
    unsigned id_hash = hash_id(gpu);
    for (size_t i = 0; node && i < node->n_gpus; i++)
        if (node->gpus[i].id_hash == id_hash)
            return &node->gpus[i].trails;
    return NULL;
}

const struct trail *history_of_engine(const struct history *history, const Pb__Engine *engine)
{
    AUTO(arena) arena = arena_new();
    return find_part(&history->parts, history_engine_name(arena, engine));
}

const struct trail *history_of_process(const struct history *history, const Pb__Process *process)
{
    AUTO(arena) arena = arena_new();
    return find_part(&history->parts, process_name(arena, process));
}
