#include "unit.h"

#include "gres/rules.h"
#include "gres/share.h"

#include <inttypes.h>

static struct gres_record record(const char *name, uint64_t count, const char *files)
{
    return (struct gres_record){
        .name = name, .count = count, .files = strings_split(arena, files, ",")};
}

/* "shard:4@a gpu:1@a", with the GPU's number where a record has no file. */
static const char *describe(struct gres_list records)
{
    struct strings parts = {0};
    for (const struct gres_record *r = records.items; r < records.items + records.count; r++)
        strings_add(arena, &parts,
                    arena_printf(arena, "%s:%" PRIu64 "@%s", r->name, r->count,
                                 r->files.count ? strings_join(arena, r->files, "+")
                                                : arena_printf(arena, "%zu", r->gpu)));
    return strings_join(arena, parts, " ");
}

/* The merged records or "fatal", then the codes of the notes. */
static const char *merge(struct gres_record *records, size_t count)
{
    struct gres_work work = {.arena = arena};
    struct gres_list list = {records, count};
    const char *text =
        gres_share(&work, strings_split(arena, "shard", ","), &list) ? describe(list) : "fatal";
    for (size_t i = 0; i < work.n_notes; i++)
        text = arena_printf(arena, "%s %s", text, work.notes[i].code);
    return text;
}

#define MERGE(...)                                                                                 \
    merge((struct gres_record[]){__VA_ARGS__},                                                     \
          sizeof((struct gres_record[]){__VA_ARGS__}) / sizeof(struct gres_record))

TEST(the_last_gpus_get_the_remainder)
{
    assert_string_equal(MERGE(record("gpu", 3, "a,b,c"), record("shard", 10, NULL)),
                        "shard:3@a gpu:1@a shard:3@b gpu:1@b shard:4@c gpu:1@c");
}

TEST(shares_with_files_pair_by_file)
{
    assert_string_equal(
        MERGE(record("gpu", 3, "a,b,c"), record("shard", 9, "c,a"), record("shard", 2, "z")),
        "shard:4@a gpu:1@a shard:0@b gpu:1@b shard:4@c gpu:1@c "
        "shares-rounded shared-leftover");
    assert_string_equal(MERGE(record("gpu", 2, "a,b")), "gpu:1@a gpu:1@b");
}

TEST(what_kills_slurmd_is_fatal)
{
    assert_string_equal(
        MERGE(record("gpu", 1, "a"), record("shard", 1, NULL), record("shard", 1, NULL)),
        "fatal shared-two-fileless");
    assert_string_equal(
        MERGE(record("gpu", 1, "a"), record("shard", 1, "a"), record("shard", 1, NULL)),
        "fatal shared-file-mix");
    assert_string_equal(MERGE(record("gpu", 1, NULL), record("shard", 4, NULL)),
                        "fatal shared-without-gpu");
}

TEST(spreading_conserves_the_count_with_one_record_a_gpu)
{
    uint64_t seed = 2;
    for (int round = 0; round < 1000; round++) {
        struct gres_work work = {.arena = arena};
        struct gres_list list = {0};
        size_t n_gpus = 1 + random_below(&seed, 16);
        uint64_t totals[] = {1 + random_below(&seed, 1000), 1 + random_below(&seed, 20)};
        for (size_t i = 0; i < n_gpus; i++)
            gres_add(&work, &list, (struct gres_record){.name = "gpu", .count = 1, .gpu = i + 1});
        gres_add(&work, &list, record("mps", totals[0], NULL));
        gres_add(&work, &list, record("shard", totals[1], NULL));
        assert_true(gres_share(&work, strings_split(arena, "mps,shard", ","), &list));

        uint64_t sums[2] = {0}, seen[2] = {0};
        for (const struct gres_record *r = list.items; r < list.items + list.count; r++) {
            if (gres_is(r, "gpu"))
                continue;
            bool shard = gres_is(r, "shard");
            assert_false(seen[shard] >> r->gpu & 1);
            seen[shard] |= (uint64_t)1 << r->gpu;
            sums[shard] += r->count;
        }
        assert_memory_equal(sums, totals, sizeof(sums));
        arena_reset(arena);
    }
}

static const char *merge_rules(const char *name, const struct gres_gpu *gpus, size_t n_gpus,
                               struct sharing_rules rules)
{
    struct gres_work work = {.arena = arena};
    struct gres_list list;
    assert_true(gres_merge_rules(
        &work, &(struct gres_node){.name = name, .gpus = gpus, .n_gpus = n_gpus}, &rules, &list));
    assert_int_equal(work.n_notes, 0);
    return describe(list);
}

TEST(the_first_matching_rule_wins_and_needs_no_file)
{
    struct error err;
    struct sharing_rule rules[] = {
        {.model = "a100", .kind = "shard", .count = 8},
        {.nodes = hostlist_parse(arena, "dev[01-04]", &err)},
        {.kind = "shard", .count = 4},
    };
    const struct gres_gpu gpus[] = {{.model = "NVIDIA A100"}, {.model = NULL}};
    assert_string_equal(merge_rules("g1", gpus, 2, (struct sharing_rules){rules, 3}),
                        "shard:8@1 gpu:1@1 shard:4@2 gpu:1@2");
    assert_string_equal(merge_rules("dev02", gpus, 2, (struct sharing_rules){rules, 3}),
                        "shard:8@1 gpu:1@1 shard:0@2 gpu:1@2");
}

TEST(an_integrated_gpu_counts_alone_or_by_name)
{
    struct sharing_rule rules[] = {{.kind = "shard", .count = 2}, {.model = "iris"}};
    const struct gres_gpu gpus[] = {{.model = "Iris Xe", .integrated = true}, {.model = "T4"}};
    assert_string_equal(merge_rules("n", gpus, 2, (struct sharing_rules){rules, 1}),
                        "shard:2@2 gpu:1@2");
    assert_string_equal(merge_rules("n", gpus, 1, (struct sharing_rules){rules, 1}),
                        "shard:2@1 gpu:1@1");
    assert_string_equal(merge_rules("n", gpus, 2, (struct sharing_rules){rules + 1, 1}),
                        "gpu:1@1 gpu:1@2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(the_last_gpus_get_the_remainder),
        CASE(shares_with_files_pair_by_file),
        CASE(what_kills_slurmd_is_fatal),
        CASE(spreading_conserves_the_count_with_one_record_a_gpu),
        CASE(the_first_matching_rule_wins_and_needs_no_file),
        CASE(an_integrated_gpu_counts_alone_or_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
