#include "wire/use.h"

#include "base/text.h"
#include "wire/process_names.h"

#include <stdio.h>

#define BUSY_PERCENT 10
/* What display servers can account for where the driver does not measure them. */
#define MOST_DISPLAY_PERCENT 80
#define MOST_HEADLESS_PERCENT 50
#define MOST_DISPLAY_BYTES (4 * GIB)
#define SCREEN_BYTES (32 * MIB) /* One that holds less drives no screen. */
#define IDLE_MEMORY_CLOCK_MHZ 500
#define LASTING_SAMPLES 3
#define LASTING_TIME (3 * SECOND)

/* The processes on one GPU, summed up. */
struct processes {
    bool user;
    bool mps_server;
    bool maybe_drawing; /* There is a graphics client that is not known to be idle. */
    bool display_server, display_load_unknown, display_memory_unknown;
    bool client_memory_unknown;
    double display_percent;
    uint64_t display_bytes, all_bytes;
};

static bool is_much(uint64_t bytes, const Pb__Device *device, const struct use_rules *rules)
{
    return bytes > rules->memory_bytes &&
           100 * (double)bytes > (double)device->memory_bytes * (double)rules->memory_percent;
}

/* Both are below 2^63, and so is the result. */
static uint64_t add_bytes(uint64_t a, uint64_t b)
{
    return a + b < INT64_MAX ? a + b : INT64_MAX;
}

static uint64_t subtract_bytes(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static void add_process(struct processes *sum, const Pb__Process *process, const Pb__Device *device,
                        const struct use_rules *rules)
{
    bool large = is_much(process->memory_bytes, device, rules);
    sum->all_bytes = add_bytes(sum->all_bytes, process->memory_bytes);
    if (process->ignored && !process_name_is_monitor(process->name)) {
        sum->display_server = true;
        /* A DRM client that does not compute has never used an engine. */
        bool never_ran = device->vendor != PB__VENDOR__VENDOR_NVIDIA && process->has_computes &&
                         !process->computes;
        sum->display_load_unknown |= !process->has_busy_percent && !never_ran;
        sum->display_memory_unknown |= !process->has_memory_bytes;
        sum->display_percent += process->busy_percent;
        sum->display_bytes = add_bytes(sum->display_bytes, process->memory_bytes);
        /* Only NVIDIA's driver tells computing from drawing. */
        sum->user |= large && process->computes && device->vendor == PB__VENDOR__VENDOR_NVIDIA;
        return;
    }
    sum->user |=
        large || process->busy_percent > BUSY_PERCENT || (process->computes && !process->ignored);
    sum->mps_server |= process_name_is_mps_server(process->name);
    sum->maybe_drawing |= !process->ignored && !process->has_busy_percent;
    sum->client_memory_unknown |= !process->ignored && !process->has_memory_bytes;
}

bool use_by_process(const Pb__Process *process, const Pb__Device *device,
                    const struct use_rules *rules)
{
    struct processes one = {0};
    add_process(&one, process, device, rules);
    return one.user;
}

/* Refreshing a screen keeps memory busy for over a third of the time at its idle clock, so the
 * memory's load counts only on a card that is not doing that. */
static double card_percent(const Pb__GpuLoad *load, const struct processes *processes)
{
    bool refreshing = processes->display_server ||
                      (load->memory_clock_mhz && load->memory_clock_mhz < IDLE_MEMORY_CLOCK_MHZ);
    double percent = load->busy_percent;
    if (!refreshing && load->memory_busy_percent > percent)
        percent = load->memory_busy_percent;
    for (size_t i = 0; i < load->n_engines; i++)
        if (load->engines[i]->busy_percent > percent)
            percent = load->engines[i]->busy_percent;
    return percent;
}

static bool is_measured_display_load(double percent, const struct processes *processes)
{
    return 2 * processes->display_percent >= percent ||
           percent - processes->display_percent <= BUSY_PERCENT;
}

static bool may_be_display_load(double percent, const struct processes *processes)
{
    bool headless = !processes->display_memory_unknown && processes->display_bytes < SCREEN_BYTES;
    return processes->display_load_unknown &&
           (headless ? percent <= MOST_HEADLESS_PERCENT : percent < MOST_DISPLAY_PERCENT);
}

/* In exclusive mode, any context keeps the next program out. Clients can share an MPS server's. */
static bool has_exclusive_context(const Pb__GpuLoad *load)
{
    for (size_t i = 0;
         load->compute_mode == PB__COMPUTE_MODE__COMPUTE_MODE_EXCLUSIVE && i < load->n_processes;
         i++)
        if (load->processes[i]->computes && !process_name_is_mps_server(load->processes[i]->name))
            return true;
    return false;
}

bool use_memory_is_numa(const Pb__Device *device)
{
    static const char *const models[] = {"GH200", "GB200", "GB300", "GB10", "MI300A"};
    for (size_t i = 0; i < ARRAY_LEN(models); i++)
        if (text_has_words(device->model, models[i]))
            return true;
    return device->memory_is_numa;
}

/* The memory in use that display servers do not account for. */
static uint64_t stray_bytes(const struct use_sample *sample, const struct processes *processes)
{
    const Pb__Device *device = sample->device;
    uint64_t most = device->has_memory_bytes ? device->memory_bytes / 2 : processes->display_bytes;
    uint64_t display_bytes = processes->display_bytes;
    if (processes->display_memory_unknown && sample->load->processes_complete)
        display_bytes = add_bytes(display_bytes, MOST_DISPLAY_BYTES);
    uint64_t used = sample->load->has_memory_used_bytes && !sample->memory_is_numa
                        ? sample->load->memory_used_bytes
                        : processes->all_bytes;
    return subtract_bytes(used, display_bytes < most ? display_bytes : most);
}

/* Three of the last six samples, or fewer where fewer span three seconds. */
static bool has_lasted(uint8_t busy_samples, mono_ns interval)
{
    if (interval >= LASTING_TIME)
        return busy_samples & 1;
    int needed = 2 * interval >= LASTING_TIME ? 2 : LASTING_SAMPLES;
    return __builtin_popcount(busy_samples & ((1U << 2 * needed) - 1)) >= needed;
}

struct use use_judge(struct use previous, const struct use_sample *sample,
                     const struct use_rules *rules)
{
    const Pb__GpuLoad *load = sample->load;
    const Pb__Device *device = sample->device;
    struct processes processes = {0};
    for (size_t i = 0; i < load->n_processes; i++)
        add_process(&processes, load->processes[i], device, rules);

    double percent = card_percent(load, &processes);
    bool busy = percent > BUSY_PERCENT;
    bool others_busy = busy && !is_measured_display_load(percent, &processes);
    struct use use = {
        .explained = processes.user || has_exclusive_context(load) ||
                     (busy && processes.mps_server) || (others_busy && processes.maybe_drawing),
        .measured = load->has_busy_percent || load->suspended,
    };
    if (use.explained) {
        use.in_use = use.by_process = true;
        return use;
    }

    bool stray_load =
        others_busy && !(load->processes_complete && may_be_display_load(percent, &processes));
    /* The samples that were missed may all have been as busy as this one. */
    int latest = stray_load && sample->after_gap ? (1 << LASTING_SAMPLES) - 1 : stray_load;
    use.busy_samples = sample->held ? 0 : (uint8_t)(previous.busy_samples << 1 | latest);
    bool lasting = has_lasted(use.busy_samples, sample->interval);
    bool by_load = lasting || (stray_load && (sample->held || !load->processes_complete ||
                                              !previous.measured || previous.in_use));
    bool by_memory = is_much(stray_bytes(sample, &processes), device, rules);
    use.in_use = by_load || by_memory;

    bool stray_memory =
        by_memory && !sample->memory_is_numa && !processes.client_memory_unknown &&
        is_much(subtract_bytes(load->memory_used_bytes, processes.all_bytes), device, rules);
    use.explained = sample->held;
    /* The card's figures can trail a job's end by a sample, which is nothing to report. */
    use.unexplained = !use.explained && !previous.explained &&
                      (stray_memory || (by_load && load->bound != PB__BOUND__BOUND_UPPER));
    use.invisible = !use.in_use && !load->processes_complete && !load->suspended &&
                    !(load->has_busy_percent && bound_is_ceiling(load->bound));
    return use;
}

void use_list_processes(struct use use, const Pb__Device *device, const Pb__GpuLoad *load,
                        const struct use_rules *rules, struct users_processes *out)
{
    size_t count =
        load->n_processes < ARRAY_LEN(out->items) ? load->n_processes : ARRAY_LEN(out->items);
    out->count = 0;
    /* An MPS server works for its clients, so it is named only if none of them is. */
    for (size_t i = 0; i < count; i++)
        if (use_by_process(load->processes[i], device, rules) &&
            !process_name_is_mps_server(load->processes[i]->name))
            out->items[out->count++] = load->processes[i];
    if (out->count || !use.by_process)
        return;
    for (size_t i = 0; i < count; i++) {
        const Pb__Process *process = load->processes[i];
        if (process->ignored ? process->computes || process_name_is_mps_server(process->name)
                             : !process->has_busy_percent)
            out->items[out->count++] = process;
    }
}

const char *use_process_user(const Pb__Process *process, char digits[UID_TEXT_BYTES])
{
    if (process->user || !process->has_uid)
        return process->user;
    snprintf(digits, UID_TEXT_BYTES, "%u", process->uid);
    return digits;
}

Pb__Program *use_add_program(struct arena *arena, Pb__Gpu *gpu, const Pb__Process *process)
{
    char digits[UID_TEXT_BYTES];
    const char *user = use_process_user(process, digits);
    for (size_t i = 0; i < gpu->n_programs; i++) {
        Pb__Program *program = gpu->programs[i];
        if (!text_equal(program->user, user) || !text_equal(program->name, process->name) ||
            !text_equal(program->job, process->job))
            continue;
        program->has_memory_bytes = program->has_memory_bytes && process->has_memory_bytes;
        program->memory_bytes = add_bytes(program->memory_bytes, process->memory_bytes);
        program->has_idle_ms = program->has_idle_ms && process->has_idle_ms;
        program->idle_ms =
            process->idle_ms < program->idle_ms ? process->idle_ms : program->idle_ms;
        return program;
    }
    Pb__Program *program = PB_NEW(arena, program);
    program->user = arena_strdup(arena, user);
    program->name = process->name;
    program->job = process->job;
    PB_COPY(program, process, memory_bytes);
    PB_COPY(program, process, idle_ms);
    PB_ADD(arena, gpu, programs, program);
    return program;
}

static int compare_programs(const void *left, const void *right)
{
    const Pb__Program *a = *(Pb__Program *const *)left, *b = *(Pb__Program *const *)right;
    int order = COMPARE(b->memory_bytes, a->memory_bytes);
    order = order ? order : text_compare(a->user, b->user);
    return order ? order : text_compare(a->name, b->name);
}

void use_sort_programs(Pb__Gpu *gpu)
{
    sort(gpu->programs, gpu->n_programs, sizeof(*gpu->programs), compare_programs);
}
