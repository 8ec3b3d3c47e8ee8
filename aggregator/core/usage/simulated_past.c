#include "core/usage/simulated_past.h"

#include <inttypes.h>

#define CLOCK_MHZ 1410
#define USUAL_WATTS 400

struct story {
    const struct simulated_node *node;
    struct past_shape shape;
    struct history_batch *batch;
    uint64_t random, next_job;
    wall_ms since;
};

/* From 0 up to 1. */
static double draw(struct story *story)
{
    story->random = hash_number(story->random, 1);
    return (double)(story->random >> 11) / (double)((uint64_t)1 << 53);
}

static double watts_at(const struct simulated_gpu *gpu, double percent)
{
    double limit = gpu->limit_watts > 0 && gpu->limit_watts < 5000 ? gpu->limit_watts : USUAL_WATTS;
    return limit * (0.12 + percent / 125);
}

static void set_sample(struct story *story, size_t step, size_t position, double percent,
                       uint64_t memory)
{
    const struct simulated_gpu *gpu = &story->node->gpus[position];
    uint64_t span = (uint64_t)story->shape.step_ms;
    story->batch->samples[step * story->node->n_gpus + position] =
        (struct card_sample){gpu->label,
                             true,
                             story->since + (wall_ms)(step * span),
                             span,
                             span,
                             (uint64_t)(percent * (double)span),
                             span,
                             (uint64_t)(watts_at(gpu, percent) * (double)span),
                             memory + 1};
}

/* Carries the record on to `to` at this load. */
static void add_phase(struct story *story, struct use_record *record, size_t position, wall_ms to,
                      double percent, uint64_t memory)
{
    const struct simulated_gpu *gpu = &story->node->gpus[position];
    record->gpu = gpu->label;
    record->age_ms += record->to - record->from;
    record->from = record->to;
    record->to = to;
    uint64_t span = (uint64_t)(to - record->from), working = percent >= 1 ? span : 0;
    uint64_t watt_ms = (uint64_t)(watts_at(gpu, percent) * (double)span);
    record->sums = (struct use_sums){{span, span, span, (uint64_t)((double)span * percent / 100),
                                      span - working, watt_ms / 1000}};
    record->card = (struct card_sums){CLOCK_MHZ * working, working, watt_ms, span, memory + 1};
    ARENA_APPEND(story->batch->arena, story->batch->records, story->batch->n_records, *record);
    record->first = false;

    int64_t step_ms = story->shape.step_ms;
    for (size_t step = step_ms ? (size_t)((record->from - story->since) / step_ms) : 0;
         step < story->batch->n_samples / story->node->n_gpus &&
         story->since + (wall_ms)step * step_ms < to;
         step++)
        set_sample(story, step, position, percent * (0.94 + 0.06 * draw(story)), memory);
}

/* Each user has habits: some keep their GPUs busy, and some leave them idle or ask for too many. */
static void add_job(struct story *story, size_t first, size_t count, wall_ms from, wall_ms to)
{
    static const char *const accounts[] = {"vision", "chem", "speech", "physics"};
    static const char *const names[] = {"train", "finetune", "eval", "md", "sweep", "notebook"};
    struct arena *arena = story->batch->arena;
    uint32_t user = 1 + (uint32_t)(draw(story) * (0.5 + draw(story) / 2) * story->shape.users);
    double care = user % 4 == 3 ? 0.35 : 1 - 0.04 * (user % 9);
    struct use_record job = {.owner = {USE_JOB, true, arena_printf(arena, "user%" PRIu32, user),
                                       accounts[user % ARRAY_LEN(accounts)],
                                       user % 4 == 3 ? "interactive" : "batch"},
                             .job = arena_printf(arena, "%" PRIu64, story->next_job++),
                             .name = names[(size_t)(draw(story) * 1000) % ARRAY_LEN(names)],
                             .run_key = story->random | 1,
                             .part = 1,
                             .from = from,
                             .to = from,
                             .first = true};
    double percent = (70 + 28 * draw(story)) * (0.3 + 0.7 * care),
           memory = 0.05 + 0.9 * draw(story);
    bool only_first_works = draw(story) > care + 0.3;
    wall_ms stops = from + (wall_ms)((double)(to - from) * (draw(story) > care ? draw(story) : 1));
    for (size_t i = first; i < first + count; i++) {
        struct use_record record = job;
        bool works = i == first || !only_first_works;
        uint64_t bytes =
            works ? (uint64_t)(memory * (double)story->node->gpus[i].label.memory_bytes) : 0;
        if (stops < to)
            add_phase(story, &record, i, stops, works ? percent : 0, bytes);
        record.state = RUN_ENDED;
        add_phase(story, &record, i, to, works && stops == to ? percent : 0, bytes);
    }
}

static void add_jobs(struct story *story, size_t first, size_t count)
{
    wall_ms until = story->node->time;
    for (size_t i = first; i < first + count; i++)
        if (story->node->time - story->node->gpus[i].age_ms < until)
            until = story->node->time - story->node->gpus[i].age_ms;
    double typical = (double)story->shape.typical_ms;
    for (wall_ms from = story->since, to; from < until; from = to) {
        /* The first day of 1970 was a Thursday. */
        bool weekend = (from / MS_PER_DAY + 3) % 7 >= 5;
        from += (wall_ms)(typical * draw(story) * (weekend ? 1 : 0.36));
        to = from + 1000 + (wall_ms)(typical * 2.9 * draw(story) * draw(story));
        if (from < until)
            add_job(story, first, count, from, to < until ? to : until);
    }
}

/* The job that has the GPU now has always had the load that it has now. */
static void add_running_job(struct story *story, size_t position)
{
    const struct simulated_gpu *gpu = &story->node->gpus[position];
    wall_ms now = story->node->time, started = now - gpu->age_ms;
    wall_ms from = started > story->since ? started : story->since;
    struct use_record record = {.owner = {USE_JOB, true, .user = gpu->user},
                                .job = gpu->job,
                                .part = 1,
                                .from = from,
                                .to = from,
                                .age_ms = from - started,
                                .first = true};
    if (gpu->job && from < now && gpu->busy_percent >= 0 && gpu->busy_percent <= 100 &&
        gpu->memory_used_bytes <= gpu->label.memory_bytes)
        add_phase(story, &record, position, now, gpu->busy_percent, gpu->memory_used_bytes);
}

struct history_batch *simulated_past(const struct simulated_node *node, struct past_shape shape)
{
    struct history_batch *batch = history_batch_new();
    uint64_t seed = hash_text(0, node->gpus->label.node);
    struct story story = {
        node, shape, batch, seed, 10000000 + seed % 80000000, node->time - shape.length_ms};
    if (shape.step_ms) {
        story.since -= story.since % shape.step_ms;
        batch->n_samples = (size_t)((node->time - story.since) / shape.step_ms) * node->n_gpus;
        batch->samples = arena_alloc_raw(batch->arena, batch->n_samples * sizeof(*batch->samples));
    }
    for (size_t i = 0; i < batch->n_samples; i++)
        set_sample(&story, i / node->n_gpus, i % node->n_gpus, 0, 0);

    for (size_t first = 0, count; first < node->n_gpus; first += count) {
        count = (size_t)1 << (int)(3 * draw(&story));
        count = count < node->n_gpus - first ? count : node->n_gpus - first;
        add_jobs(&story, first, count);
    }
    for (size_t i = 0; i < node->n_gpus; i++) {
        add_running_job(&story, i);
        struct use_record capacity = {
            .owner = {USE_CAPACITY, .simulated = true},
            .gpu = {node->gpus[i].label.node, "", node->gpus[i].label.type, .index = -1},
            .from = story.since,
            .to = node->time,
            .sums = {{(uint64_t)(node->time - story.since)}}};
        ARENA_APPEND(batch->arena, batch->records, batch->n_records, capacity);
    }
    return batch;
}
