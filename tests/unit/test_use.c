/* Whether a GPU is in use, from made-up samples of an 80 GiB card. */
#include "unit.h"

#include "wire/use.h"

#define NONE (-1)

static const struct use_rules rules = {.memory_percent = 5, .memory_bytes = 1024 * MIB};

enum trait {
    COMPUTES = 1,
    IGNORED = 2,
};

enum card_trait {
    HIDDEN = 1, /* Some processes cannot be seen. */
    UPPER = 2,
    LOWER = 4,
    NUMA = 8,
    MEMORY_LOAD = 16, /* The load is the memory's, or an engine's, and the card's own is zero. */
    ENGINE_LOAD = 32,
    IDLE_CLOCK = 64,
    AMD = 128,
    SUSPENDED = 256,
    AFTER_GAP = 512,
};

struct example {
    const char *verdict;
    int percent, gib, traits;
    struct example_process {
        char *name;
        int percent, gib, traits;
    } processes[2];
};

static Pb__Process *make_process(const struct example_process *given)
{
    Pb__Process *process = PB_NEW(arena, process);
    process->name = given->name;
    process->computes = (given->traits & COMPUTES) != 0;
    process->ignored = (given->traits & IGNORED) != 0;
    if (given->percent != NONE)
        PB_SET(process, busy_percent, given->percent);
    if (given->gib != NONE)
        PB_SET(process, memory_bytes, (uint64_t)given->gib << 30);
    return process;
}

static struct use judge(struct use previous, const struct example *example, mono_ns interval,
                        bool held)
{
    int traits = example->traits;
    Pb__Device *device = PB_NEW(arena, device);
    device->model = traits & NUMA ? "NVIDIA GH200 480GB" : "NVIDIA H200";
    device->vendor = traits & AMD ? PB__VENDOR__VENDOR_AMD : PB__VENDOR__VENDOR_NVIDIA;
    PB_SET(device, memory_bytes, (uint64_t)80 << 30);

    Pb__GpuLoad *load = PB_NEW(arena, gpu_load);
    if (example->percent != NONE)
        PB_SET(load, busy_percent, traits & (MEMORY_LOAD | ENGINE_LOAD) ? 0 : example->percent);
    if (example->gib != NONE)
        PB_SET(load, memory_used_bytes, (uint64_t)example->gib << 30);
    load->memory_busy_percent = traits & MEMORY_LOAD ? example->percent : 0;
    PB_ADD(arena, load, engines, PB_NEW(arena, engine));
    load->engines[0]->busy_percent = traits & ENGINE_LOAD ? example->percent : 0;
    load->memory_clock_mhz = traits & IDLE_CLOCK ? 405 : 2619;
    load->processes_complete = !(traits & HIDDEN);
    load->suspended = (traits & SUSPENDED) != 0;
    if (traits & (UPPER | LOWER))
        load->bound = traits & UPPER ? PB__BOUND__BOUND_UPPER : PB__BOUND__BOUND_LOWER;
    for (size_t i = 0; i < ARRAY_LEN(example->processes) && example->processes[i].name; i++)
        PB_ADD(arena, load, processes, make_process(&example->processes[i]));
    return use_judge(previous,
                     &(struct use_sample){device, load, interval, use_memory_is_numa(device), held,
                                          (traits & AFTER_GAP) != 0},
                     &rules);
}

static const char *verdict(struct use use)
{
    return use.unexplained ? "unexplained"
           : use.in_use    ? "used"
           : use.invisible ? "unknown"
                           : "free";
}

TEST(a_sample_is_judged_by_what_is_held_and_done)
{
    static const struct example examples[] = {
        {"free", 10, 4, 0, {{0}}},
        {"unexplained", 100, 79, 0, {{0}}},
        {"unexplained", 0, 5, 0, {{0}}},
        {"unexplained", 11, 0, 0, {{0}}},
        {"unexplained", 60, 0, ENGINE_LOAD, {{0}}},
        {"unexplained", 60, 0, MEMORY_LOAD, {{0}}},
        {"free", 37, 0, MEMORY_LOAD | IDLE_CLOCK, {{0}}},
        {"free", 37, 1, MEMORY_LOAD, {{"Xorg", NONE, 1, IGNORED}, {"firefox", NONE, 0, 0}}},
        {"used", 90, 0, UPPER | HIDDEN, {{0}}},

        {"used", 0, 0, 0, {{"python", NONE, 0, COMPUTES}}},
        {"used", 8, 60, 0, {{"python", NONE, 60, 0}}},
        {"used", 0, 6, 0, {{"blender", 0, 3, 0}, {"blender", 0, 3, 0}}},
        {"used", 50, 1, 0, {{"Xorg", NONE, 0, IGNORED}, {"game", NONE, 1, 0}}},
        {"free", 50, 1, 0, {{"Xorg", NONE, 0, IGNORED}, {"firefox", 0, 1, 0}}},
        {"free", 50, 1, 0, {{"Xorg", 45, 0, IGNORED}, {"firefox", NONE, 1, 0}}},

        {"used", 95, 70, 0, {{"nvidia-cuda-mps", NONE, 70, COMPUTES | IGNORED}}},
        {"used",
         40,
         0,
         0,
         {{"nvidia-cuda-mps", NONE, 0, COMPUTES | IGNORED}, {"Xorg", NONE, 0, IGNORED}}},
        {"free", 0, 0, 0, {{"nvidia-cuda-mps", NONE, 0, COMPUTES | IGNORED}}},
        {"free", 0, 0, 0, {{"nvtop", 0, 0, COMPUTES | IGNORED}}},
        {"used", 90, 0, 0, {{"nvtop", 90, 0, COMPUTES | IGNORED}}},
        {"unexplained", 50, 0, 0, {{"nvtop", NONE, NONE, IGNORED}}},

        {"free", 79, 30, 0, {{"Xorg", NONE, 30, IGNORED}}},
        {"unexplained", 80, 0, 0, {{"Xorg", NONE, 0, IGNORED}}},
        {"unexplained", 50, 0, HIDDEN, {{"Xorg", NONE, 0, IGNORED}}},
        {"free", 90, 0, 0, {{"Xorg", 45, 0, IGNORED}}},
        {"unexplained", 50, 0, 0, {{"Xorg", 5, 0, IGNORED}}},
        {"unexplained", 0, 60, 0, {{"Xorg", 0, 1, IGNORED}}},
        {"used", 0, 60, 0, {{"Xorg", 0, 60, IGNORED}}},
        {"free", 0, 7, 0, {{"Xorg", 0, NONE, IGNORED}}},
        {"unexplained", 0, 35, 0, {{"Xorg", 0, NONE, IGNORED}}},
        {"unexplained", 75, 0, 0, {{"Xorg", NONE, 0, IGNORED}}},
        {"unexplained", 0, 40, HIDDEN, {{"Xorg", 0, NONE, IGNORED}}},
        {"used", 0, 20, 0, {{"Xorg", 0, 20, COMPUTES | IGNORED}}},
        {"free", 0, 20, AMD, {{"Xorg", 0, 20, COMPUTES | IGNORED}}},

        {"free", 0, 60, NUMA, {{0}}},
        {"used", 0, 60, NUMA, {{"python", 0, 60, 0}}},
        {"unexplained", 100, 60, NUMA, {{0}}},

        {"unknown", NONE, 0, HIDDEN, {{0}}},
        {"unknown", 0, 0, HIDDEN | LOWER, {{0}}},
        {"unexplained", NONE, 60, HIDDEN, {{0}}},
        {"free", 0, NONE, HIDDEN | UPPER, {{0}}},
        {"free", NONE, NONE, HIDDEN | SUSPENDED, {{0}}},
        {"free", NONE, NONE, 0, {{0}}},
    };
    for (size_t i = 0; i < ARRAY_LEN(examples); i++) {
        const char *found = verdict(judge((struct use){0}, &examples[i], SECOND, false));
        if (strcmp(found, examples[i].verdict) != 0)
            fail_msg("example %zu is %s, not %s", i, found, examples[i].verdict);
    }
}

/* A sample is idle (.), busy with no process (#), with a process (p), under a holder (h) or with
 * processes hidden (?), or busy after missed samples (g). The GPU is then free (.), used (u), or
 * used with a finding (!). */
TEST(load_counts_when_it_lasts)
{
    static const struct {
        int interval_ms;
        const char *samples, *verdicts;
    } runs[] = {
        {1000, ".#......#.", ".........."},
        {1000, ".###.....", "...!!!!.."},
        {1000, ".#.#.#.#.#", ".....!!!!!"},
        {1000, ".g.....", ".!!!!.."},
        {1000, "#..", "!.."},
        {1000, ".?.", ".!."},
        {1000, "ppp#..#.", "uuuu...."},
        {1000, "pp###", "uuu!!"},
        {1000, ".hhhh#..#.", ".uuuuu...."},
        {2000, ".##...", "..!!!."},
        {3000, ".#.", ".!."},
    };
    for (size_t r = 0; r < ARRAY_LEN(runs); r++) {
        struct use use = {0};
        char *found = arena_strdup(arena, runs[r].samples);
        for (char *at = found; *at; at++) {
            struct example example = {.percent = *at == '.' ? 0 : 90,
                                      .traits = *at == '?'   ? HIDDEN
                                                : *at == 'g' ? AFTER_GAP
                                                             : 0};
            if (*at == 'p')
                example.processes[0] = (struct example_process){"python", 90, 0, COMPUTES};
            use = judge(use, &example, runs[r].interval_ms * MILLISECOND, *at == 'h');
            *at = (char)(use.unexplained ? '!' : use.in_use ? 'u' : '.');
        }
        assert_string_equal(found, runs[r].verdicts);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_sample_is_judged_by_what_is_held_and_done),
        CASE(load_counts_when_it_lasts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
