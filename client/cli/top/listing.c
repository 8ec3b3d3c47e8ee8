#include "cli/top/listing.h"

#include "base/text.h"
#include "render/gpus.h"
#include "wire/device.h"

#include <math.h>

/* The tables are freed with the builder's arena. */
#define uthash_malloc(size) arena_alloc(builder->arena, size)
#define uthash_free(pointer, size) ((void)0)
#include "base/sparse_hash.h"

struct group {
    struct line_item item;
    const char *last_node;
    UT_hash_handle hh;
};

struct builder {
    struct arena *arena;
    const struct source *source;
    struct listing listing;
    struct group *groups, *last_group;

    const char *node; /* A copy of the name of the node that is being read. */
};

static void add(double *sum, double value)
{
    if (!isnan(value))
        *sum = isnan(*sum) ? value : *sum + value;
}

static struct group *add_line(struct builder *builder, const char *key)
{
    struct group *group = ARENA_NEW(builder->arena, struct group);
    struct line_item *item = &group->item;
    for (size_t i = 0; i < FIGURES; i++)
        item->figures[i] = NAN;
    item->labels[LABEL_KEY] = item->labels[LABEL_NAME] = arena_strdup(builder->arena, key);
    item->labels[LABEL_NODE] = builder->node;
    item->position = (uint32_t)builder->listing.count;
    ARENA_APPEND(builder->arena, builder->listing.items, builder->listing.count, item);
    return group;
}

/* Finds or adds the line with this key, and adds the current node to its nodes. */
static struct line_item *join_line(struct builder *builder, const char *key)
{
    /* Neighbouring GPUs mostly have the same holder, which saves a look-up. */
    struct group *group = builder->last_group;
    if (!group || !text_equal(group->item.labels[LABEL_KEY], key))
        HASH_FIND_STR(builder->groups, key, group);
    if (!group) {
        group = add_line(builder, key);
        HASH_ADD_KEYPTR(hh, builder->groups, group->item.labels[LABEL_KEY], strlen(key), group);
    }
    if (group->last_node != builder->node) {
        strings_add(builder->arena, &group->item.nodes, builder->node);
        add(&group->item.figures[FIGURE_NODES], 1);
    }
    group->last_node = builder->node;
    builder->last_group = group;
    return &group->item;
}

static void merge_label(struct builder *builder, const char **label, const char *text)
{
    if (!*label)
        *label = arena_strdup(builder->arena, text);
    else if (text && !text_equal(*label, text))
        *label = "(several)";
}

/* Adds what only the stream tells. The power of a shared GPU is nobody's own. */
static void add_readings(struct builder *builder, struct line_item *item, const Pb__Gpu *gpu,
                         const Pb__Holder *holder)
{
    double *figures = item->figures;
    if (watched_has_whole(gpu, holder))
        add(&figures[FIGURE_POWER], FIGURE(gpu->load, power_watts));
    figures[FIGURE_HEAT] = fmax(figures[FIGURE_HEAT], FIGURE(gpu->load, temperature_celsius));
    merge_label(builder, &item->labels[LABEL_TYPE], gpu->type);
    item->simulated = item->simulated || gpu->simulated;
}

/* Adds a GPU to the line of its node, or to a line of its own. With a holder, only the holder's
 * part counts. */
static void count_gpu(struct builder *builder, struct line_item *item, const Pb__Gpu *gpu,
                      const Pb__Holder *holder)
{
    double *figures = item->figures;
    struct use use = watched_use(builder->source->usage, gpu, holder);
    add(&figures[FIGURE_GPUS], watched_has_whole(gpu, holder));
    add(&figures[FIGURE_FREE], gpu->state == PB__STATE__STATE_FREE);
    add(&figures[FIGURE_UNAVAILABLE], gpu->state == PB__STATE__STATE_UNAVAILABLE);
    add(&figures[FIGURE_SHARES], holder ? (double)holder->shares : FIGURE(gpu->shares, used));
    add(&figures[FIGURE_IDLE], watched_idle(gpu) * (gpu_count_users(gpu) > 0));
    add(&figures[FIGURE_MEMORY], use.memory_bytes);
    add(&figures[FIGURE_BUSY], use.busy_percent);
    item->n_busy += !isnan(use.busy_percent);
    add_readings(builder, item, gpu, holder);
}

static void list_node(struct builder *builder, const Pb__NodeState *node)
{
    const struct source *source = builder->source;
    if (!search_node(source->search, node))
        return;
    struct line_item *item = &add_line(builder, node->node)->item;
    item->figures[FIGURE_GPUS] = 0;
    item->figures[FIGURE_AGE] = history_age_ms(source->history, node->node, source->now);
    item->labels[LABEL_STATE] = node->stale ? "stale" : NULL;
    for (size_t i = 0; i < node->n_gpus; i++)
        count_gpu(builder, item, node->gpus[i], NULL);
}

/* Jobs whose ids are hidden are at least kept apart by user. */
static const char *holder_key(struct arena *arena, enum subject subject, const Pb__Holder *holder)
{
    if (subject == SUBJECT_USER)
        return watched_holder_user(holder);
    return holder->job || holder->claim ? holder_id(holder)
                                        : arena_printf(arena, "of %s", watched_holder_user(holder));
}

static void copy_usage(struct line_item *item, const struct usage_figures *usage)
{
    if (!usage)
        return;
    item->figures[FIGURE_JOBS] = usage->jobs;
    item->figures[FIGURE_GPUS] = usage->gpus;
    item->figures[FIGURE_SHARES] = usage->shares;
    item->figures[FIGURE_UNCLAIMED] = usage->gpus_unclaimed;
    item->figures[FIGURE_IDLE] = usage->gpus_idle;
    item->figures[FIGURE_BUSY] = usage->busy_percent;
    item->figures[FIGURE_MEMORY] = usage->memory_bytes;
}

static void start_holder_line(struct builder *builder, struct line_item *item, enum subject subject,
                              const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    const struct usage *usage = builder->source->usage;
    const char *key = item->labels[LABEL_KEY];
    if (holder->user)
        copy_usage(item,
                   subject == SUBJECT_USER ? usage_of_user(usage, key) : usage_of_job(usage, key));
    item->filtered_out = true;
    item->labels[LABEL_USER] = arena_strdup(builder->arena, watched_holder_user(holder));
    if (subject == SUBJECT_JOB)
        item->labels[LABEL_NAME] = arena_strdup(
            builder->arena, text_or(holder->array_task, watched_holder_id(gpu, holder)));
}

/* Unclaimed use has a user, but is no job. */
static size_t count_listed(enum subject subject, const Pb__Gpu *gpu)
{
    return subject == SUBJECT_USER ? gpu_count_users(gpu) : gpu->n_holders;
}

/* The search selects whole jobs and users, so their figures are the same with it as without. */
static void list_holders(struct builder *builder, enum subject subject, const Pb__Gpu *gpu)
{
    for (size_t i = 0; i < count_listed(subject, gpu); i++) {
        const Pb__Holder *holder = gpu_user(gpu, i);
        struct line_item *item = join_line(builder, holder_key(builder->arena, subject, holder));
        if (!item->labels[LABEL_USER])
            start_holder_line(builder, item, subject, gpu, holder);
        item->filtered_out =
            item->filtered_out && !search_gpu(builder->source->search, gpu, holder);
        add_readings(builder, item, gpu, holder);
        /* The aggregator gives no sums for hidden names, but what is held can still be shown. */
        if (!holder->user) {
            add(&item->figures[FIGURE_GPUS], i < gpu->n_holders && !holder->has_shares);
            add(&item->figures[FIGURE_UNCLAIMED], i >= gpu->n_holders);
            add(&item->figures[FIGURE_SHARES], (double)holder->shares);
        }
    }
}

static const char *finding_key(struct arena *arena, const Pb__Finding *finding)
{
    return arena_printf(arena, "%s %s", text_or(finding->code, ""), text_or(finding->message, ""));
}

static void list_findings(struct builder *builder, const Pb__NodeState *node)
{
    struct arena *arena = builder->arena;
    for (size_t i = 0; i < node->n_findings; i++) {
        const Pb__Finding *finding = node->findings[i];
        if (!search_finding(builder->source->search, node->node, finding))
            continue;
        struct line_item *item = join_line(builder, finding_key(arena, finding));
        item->simulated =
            item->simulated || finding->simulated || (node->n_gpus && node->gpus[0]->simulated);
        if (item->nodes.count > 1)
            continue;
        item->labels[LABEL_NAME] = arena_strdup(arena, text_or(finding->code, "-"));
        item->labels[LABEL_STATE] = PB_WORD(arena, severity, finding->severity);
        item->labels[LABEL_MESSAGE] = arena_strdup(arena, finding->message);
        item->labels[LABEL_FIX] = arena_strdup(arena, finding->fix);
    }
}

static struct listing finish(struct builder *builder)
{
    struct listing kept = {builder->listing.items, 0};
    for (size_t i = 0; i < builder->listing.count; i++) {
        struct line_item *item = builder->listing.items[i];
        if (item->n_busy)
            item->figures[FIGURE_BUSY] /= item->n_busy;
        if (!item->filtered_out)
            kept.items[kept.count++] = item;
    }
    return kept;
}

struct listing listing_of(struct arena *arena, const struct source *source, enum subject subject)
{
    struct builder builder = {.arena = arena, .source = source};
    for (size_t n = 0; n < gpuroll_watch_count(source->watch); n++) {
        const Pb__NodeState *node = watched_node(source->watch, n);
        builder.node = arena_strdup(arena, node->node);
        if (subject == SUBJECT_NODE)
            list_node(&builder, node);
        else if (subject == SUBJECT_PROBLEM)
            list_findings(&builder, node);
        else
            for (size_t i = 0; i < node->n_gpus; i++)
                list_holders(&builder, subject, node->gpus[i]);
    }
    return finish(&builder);
}

static void list_gpu(struct builder *builder, const Pb__Gpu *gpu, const Pb__Holder *holder)
{
    struct arena *arena = builder->arena;
    const char *key =
        holder ? arena_printf(arena, "%s %s", gpu->id, watched_holder_id(gpu, holder)) : gpu->id;
    struct line_item *item = &add_line(builder, key)->item;
    count_gpu(builder, item, gpu, holder);
    item->figures[FIGURE_INDEX] = FIGURE(gpu, index);
    item->labels[LABEL_GPU] = arena_strdup(arena, gpu->id);
    item->labels[LABEL_STATE] = render_gpu_state(arena, gpu);
    item->labels[LABEL_NAME] = NULL;
    for (size_t i = 0; i < gpu_count_users(gpu); i++) {
        const Pb__Holder *each = gpu_user(gpu, i);
        if (holder && holder != each)
            continue;
        merge_label(builder, &item->labels[LABEL_NAME], watched_holder_id(gpu, each));
        merge_label(builder, &item->labels[LABEL_USER], watched_holder_user(each));
    }
}

static bool node_is_behind(struct arena *arena, const Pb__NodeState *node, enum subject subject,
                           const char *key)
{
    for (size_t i = 0; subject == SUBJECT_PROBLEM && i < node->n_findings; i++)
        if (text_equal(finding_key(arena, node->findings[i]), key))
            return true;
    return subject == SUBJECT_NODE && text_equal(node->node, key);
}

struct listing listing_of_gpus(struct arena *arena, const struct source *source,
                               enum subject subject, const char *key)
{
    struct builder builder = {.arena = arena, .source = source};
    bool by_holder = subject == SUBJECT_JOB || subject == SUBJECT_USER;
    for (size_t n = 0; n < gpuroll_watch_count(source->watch); n++) {
        const Pb__NodeState *node = watched_node(source->watch, n);
        if (!by_holder && !node_is_behind(arena, node, subject, key))
            continue;
        builder.node = arena_strdup(arena, node->node);
        for (size_t i = 0; i < node->n_gpus; i++) {
            const Pb__Gpu *gpu = node->gpus[i];
            if (!by_holder && search_gpu(source->search, gpu, NULL))
                list_gpu(&builder, gpu, NULL);
            for (size_t h = 0; by_holder && h < count_listed(subject, gpu); h++)
                if (text_equal(holder_key(arena, subject, gpu_user(gpu, h)), key) &&
                    search_gpu(source->search, gpu, gpu_user(gpu, h)))
                    list_gpu(&builder, gpu, gpu_user(gpu, h));
        }
    }
    return finish(&builder);
}

struct totals listing_totals(const struct source *source)
{
    struct totals totals = {.nodes = gpuroll_watch_count(source->watch)};
    totals.busy_percent = totals.memory_used_bytes = totals.power_watts = totals.age_ms = NAN;
    double n_busy = 0;
    for (size_t n = 0; n < totals.nodes; n++) {
        const Pb__NodeState *node = watched_node(source->watch, n);
        totals.gpus += node->n_gpus;
        totals.stale += node->stale != 0;
        totals.simulated += node->n_gpus && node->gpus[0]->simulated;
        if (!node->stale)
            totals.age_ms =
                fmax(totals.age_ms, history_age_ms(source->history, node->node, source->now));
        for (size_t i = 0; i < node->n_findings; i++)
            ++*(node->findings[i]->severity == PB__SEVERITY__SEVERITY_ERROR ? &totals.errors
                                                                            : &totals.warnings);
        for (size_t i = 0; i < node->n_gpus; i++) {
            const Pb__Gpu *gpu = node->gpus[i];
            if ((size_t)gpu->state < ARRAY_LEN(totals.states))
                totals.states[gpu->state]++;
            totals.held += gpu->held != 0;
            n_busy += gpu->load && gpu->load->has_busy_percent;
            add(&totals.busy_percent, FIGURE(gpu->load, busy_percent));
            add(&totals.power_watts, FIGURE(gpu->load, power_watts));
            if (!isnan(watched_memory_percent(gpu))) {
                add(&totals.memory_used_bytes, FIGURE(gpu->load, memory_used_bytes));
                add(&totals.memory_bytes, FIGURE(gpu->device, memory_bytes));
            }
        }
    }
    totals.busy_percent /= n_busy ? n_busy : 1;
    return totals;
}
