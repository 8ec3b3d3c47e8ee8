/* The holder records of unclaimed use. */
#include "unit.h"

#include "core/cluster/unclaimed.h"

#include <stdio.h>

static char heard[1024];

static void listen_to(const struct holder_record *record)
{
    static const char *const kinds[] = {"start", "sample", "end"};
    const struct holder *use = record->holder;
    size_t used = strlen(heard);
    assert_true(use->source->is_unclaimed && !use->job && !record->gpu->n_holders);
    if (record->kind != HOLDER_SAMPLE)
        snprintf(heard + used, sizeof(heard) - used, "%s %s; ", kinds[record->kind], use->user);
    else
        snprintf(heard + used, sizeof(heard) - used, "%s part %g load %g memory %g; ", use->user,
                 gpu_part_of(record->gpu, use), use->has_busy_percent ? use->busy_percent : -1,
                 (double)use->memory_bytes / GIB);
}

/* A negative load is unknown. */
static Pb__Process *process_of(uint32_t uid, double busy_percent, uint64_t gib)
{
    Pb__Process *process = PB_NEW(arena, process);
    PB_SET(process, uid, uid);
    PB_SET(process, memory_bytes, gib * GIB);
    if (busy_percent >= 0)
        PB_SET(process, busy_percent, busy_percent);
    return process;
}

static const char *report(struct gpu *gpu, const struct users_processes *processes)
{
    Pb__GpuLoad *load = PB_NEW(arena, gpu_load);
    PB_SET(load, busy_percent, 90);
    heard[0] = '\0';
    unclaimed_set(gpu, processes, load, DAY, NULL, listen_to);
    return heard;
}

#define REPORT(gpu, count, ...) report(gpu, &(struct users_processes){{__VA_ARGS__}, count})

TEST(each_user_starts_is_sampled_and_ends)
{
    struct gpu gpu = {0};
    assert_string_equal(REPORT(&gpu, 2, process_of(1, 20, 2), process_of(1, 30, 3)),
                        "start 1; 1 part 1 load 90 memory 5; ");
    assert_string_equal(REPORT(&gpu, 2, process_of(2, -1, 7), process_of(1, 30, 3)),
                        "1 part 0.5 load 30 memory 3; start 2; 2 part 0.5 load -1 memory 7; ");
    assert_string_equal(REPORT(&gpu, 1, process_of(2, -1, 7)),
                        "end 1; 2 part 1 load 90 memory 7; ");
    heard[0] = '\0';
    unclaimed_end_all(&gpu, NULL, listen_to);
    assert_string_equal(heard, "end 2; ");
}

TEST(it_counts_only_for_the_part_that_nobody_holds)
{
    struct gpu gpu = {.facts = {.shares = 4, .shares_used = 1}};
    assert_string_equal(REPORT(&gpu, 1, process_of(1, 20, 2)),
                        "start 1; 1 part 0.75 load 20 memory 2; ");
    gpu.facts = (struct gpu_facts){.held_whole = true};
    assert_string_equal(REPORT(&gpu, 1, process_of(1, 20, 2)), "1 part 0 load 20 memory 2; ");
    unclaimed_end_all(&gpu, NULL, listen_to);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(each_user_starts_is_sampled_and_ends),
        CASE(it_counts_only_for_the_part_that_nobody_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
