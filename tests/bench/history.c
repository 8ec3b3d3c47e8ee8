/* Fills a history with simulated use, as fast as it can be written. Usage:
 *   bench_history jobs FOLDER   a month with over a million jobs of 2,000 users
 *   bench_history disk FOLDER   days of noisy load, recorded as a large cluster records it */
#include "base/text.h"
#include "history/calendar.h"
#include "history/writer.h"

#include <stdio.h>

#define GPUS 8
#define ROUND_MS 45000
#define STEP_MS 300000
#define JOB_MS (6 * 3600 * 1000)

static struct gpu_label label(struct arena *arena, int node, int gpu)
{
    return (struct gpu_label){arena_printf(arena, "sim%04d", node + 1),
                              arena_printf(arena, "0000:%02x:00.0", 0x18 + gpu * 0x20),
                              node % 3 ? "h100" : "a100", gpu, 80 * GIB};
}

static void fill_with_jobs(struct history_writer *writer, wall_ms now)
{
    for (int n = 0; n < 1000; n++) {
        AUTO(arena) arena = arena_new();
        struct simulated_node node = {.time = now};
        for (int i = 0; i < GPUS; i++)
            ARENA_APPEND(arena, node.gpus, node.n_gpus,
                         (struct simulated_gpu){.label = label(arena, n, i)});
        struct history_batch *batch =
            simulated_past(&node, (struct past_shape){31 * MS_PER_DAY, 0, 9500000, 2000});
        history_writer_store(writer, batch);
        arena_free(batch->arena);
    }
}

/* Of ten jobs three are idle, five are steady but for noise, and two jump about. */
static void add_round(struct history_batch *batch, int gpu, wall_ms start, wall_ms from)
{
    struct arena *arena = batch->arena;
    uint64_t number = (uint64_t)((from - start) / JOB_MS * 1000 + gpu),
             job = hash_number(0, number);
    uint64_t noise = hash_number(job, (uint64_t)from), kind = job % 10;
    uint64_t percent = kind < 3 ? 0 : kind < 8 ? 40 + job / 10 % 50 + noise % 7 : noise % 101;
    uint64_t watts = 70 + 6 * percent + noise / 128 % 5;
    uint64_t memory = (job / 1000 % 70) * GIB + (kind < 8 ? 0 : noise / 1024 % (8 * GIB)) + 1;
    uint64_t span = ROUND_MS, working = percent ? span : 0;
    struct use_record record = {
        .owner = {USE_JOB, true, arena_printf(arena, "user%d", (int)(job % 20)), "account1",
                  "batch"},
        .job = arena_printf(arena, "%d", (int)(1000000 + number)),
        .name = "train",
        .run_key = job,
        .gpu = label(arena, gpu / GPUS, gpu % GPUS),
        .part = 1,
        .from = from,
        .to = from + ROUND_MS,
        .age_ms = (from - start) % JOB_MS,
        .sums = {{span, span, span, span * percent / 100, span - working, watts * span / 1000}},
        .card = {1980 * working, working, watts * span, span, memory}};
    ARENA_APPEND(arena, batch->records, batch->n_records, record);
    ARENA_APPEND(arena, batch->samples, batch->n_samples,
                 (struct card_sample){record.gpu, true, from - from % STEP_MS, span, span,
                                      percent * span, span, watts * span, memory});
    if (gpu % GPUS == 0)
        ARENA_APPEND(arena, batch->records, batch->n_records,
                     (struct use_record){.owner = {USE_CAPACITY, .simulated = true},
                                         .gpu = {record.gpu.node, "", record.gpu.type, .index = -1},
                                         .from = record.from,
                                         .to = record.to,
                                         .sums = {{GPUS * span}}});
}

static void fill_with_load(struct history_writer *writer, wall_ms now)
{
    enum {
        NODES = 16,
        DAYS = 4
    };
    wall_ms start = now - DAYS * MS_PER_DAY;
    for (wall_ms from = start; from < now; from += ROUND_MS) {
        struct history_batch *batch = history_batch_new();
        for (int gpu = 0; gpu < NODES * GPUS; gpu++)
            add_round(batch, gpu, start, from);
        history_writer_store(writer, batch);
        arena_free(batch->arena);
    }
    printf("%d GPU-days\n", NODES * GPUS * DAYS);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_BAD_INPUT;
    struct history_writer *writer =
        history_writer_new(argv[2], &(struct history_options){true, STEP_MS * MILLISECOND,
                                                              400 * DAY, 90 * DAY, 20 * GIB, 0});
    (text_equal(argv[1], "jobs") ? fill_with_jobs : fill_with_load)(writer, calendar_now());
    struct history_health health = history_writer_health(writer);
    history_writer_free(writer);
    fputs(health.failure, stderr);
    return *health.failure ? EXIT_NO_ANSWER : EXIT_DONE;
}
