#include "core/cluster/unclaimed.h"

#include "base/text.h"
#include "core/cluster/hash.h"
#include "wire/process_names.h"

#include <assert.h>

#define MAX_IDLE_MS ((uint64_t)(3650 * DAY / MILLISECOND))

static const struct holder_source unclaimed_source = {.is_unclaimed = true};

/* One user's processes on a GPU, summed up. */
struct sum {
    const Pb__Process *largest; /* NULL if there is none. */
    bool load_unknown, memory_unknown, idleness_unknown;
    double busy_percent;
    uint64_t memory_bytes, idle_ms;
};

struct holder *unclaimed_find(const struct gpu *gpu, const char *user)
{
    for (size_t i = 0; i < gpu->n_unclaimed; i++)
        if (text_equal(gpu->unclaimed[i].user, user))
            return &gpu->unclaimed[i];
    return NULL;
}

static void end_use(struct gpu *gpu, size_t index, const struct node *node, holder_sink *sink)
{
    struct holder *use = &gpu->unclaimed[index];
    sink(&(struct holder_record){HOLDER_END, node, gpu, use});
    free((char *)use->user);
    free((char *)use->name);
    memmove(use, use + 1, (--gpu->n_unclaimed - index) * sizeof(*use));
}

void unclaimed_end_all(struct gpu *gpu, const struct node *node, holder_sink *sink)
{
    while (gpu->n_unclaimed)
        end_use(gpu, gpu->n_unclaimed - 1, node, sink);
    free(TAKE(gpu->unclaimed));
    gpu->details.unclaimed_hash = 0;
}

static struct sum sum_processes(const struct users_processes *processes, const char *user)
{
    struct sum sum = {.idle_ms = MAX_IDLE_MS};
    for (size_t i = 0; i < processes->count; i++) {
        const Pb__Process *process = processes->items[i];
        char digits[UID_TEXT_BYTES];
        if (!text_equal(use_process_user(process, digits), user))
            continue;
        if (!sum.largest || process->memory_bytes > sum.largest->memory_bytes)
            sum.largest = process;
        sum.load_unknown |= !process->has_busy_percent;
        sum.memory_unknown |=
            !process->has_memory_bytes || process->memory_bytes > INT64_MAX - sum.memory_bytes;
        sum.idleness_unknown |= !process->has_idle_ms;
        sum.busy_percent += process->busy_percent > 0 ? process->busy_percent : 0;
        sum.memory_bytes += sum.memory_unknown ? 0 : process->memory_bytes;
        sum.idle_ms = process->idle_ms < sum.idle_ms ? process->idle_ms : sum.idle_ms;
    }
    return sum;
}

/* The work of MPS clients is put down to their server, so their own figures say nothing. */
static bool has_mps_server(const Pb__GpuLoad *load)
{
    for (size_t i = 0; i < load->n_processes; i++)
        if (process_name_is_mps_server(load->processes[i]->name))
            return true;
    return false;
}

static bool holders_are_absent(const struct gpu *gpu, const Pb__GpuLoad *load,
                               const struct holder *use)
{
    for (size_t i = 0; i < load->n_processes; i++) {
        char digits[UID_TEXT_BYTES];
        const Pb__Process *process = load->processes[i];
        if (!process->ignored && (gpu_holder_owns_process(gpu, process) ||
                                  !text_equal(use_process_user(process, digits), use->user)))
            return false;
    }
    return load->processes_complete;
}

/* Someone who has the card alone is given its figures, as a job is. */
static void measure(const struct gpu *gpu, struct holder *use, const Pb__GpuLoad *load,
                    const struct sum *sum)
{
    bool alone = gpu->n_unclaimed == 1 && (!gpu_is_held(gpu) || holders_are_absent(gpu, load, use));
    if (alone || (gpu->facts.use.has_busy_percent && load->busy_percent == 0)) {
        PB_COPY(use, load, busy_percent);
    } else {
        use->has_busy_percent = sum->idle_ms > 0 || !(sum->load_unknown || has_mps_server(load));
        use->busy_percent = load_round_percent(sum->busy_percent * process_load_scale(load));
    }
    use->has_memory_bytes = !sum->memory_unknown || (alone && load->has_memory_used_bytes);
    use->memory_bytes = sum->memory_unknown ? load->memory_used_bytes : sum->memory_bytes;

    use->has_idle_ms = load->has_idle_ms || !sum->idleness_unknown;
    use->idle_ms = load->idle_ms > sum->idle_ms ? load->idle_ms : sum->idle_ms;
    use->idle_anywhere_ms = sum->idleness_unknown ? use->idle_ms : sum->idle_ms;
    use->pid = sum->largest->pid;
    if (!text_equal(use->name, sum->largest->name)) {
        free((char *)use->name);
        use->name = sum->largest->name ? xstrdup(sum->largest->name) : NULL;
    }
}

static void add_use(struct gpu *gpu, const Pb__Process *process, const char *user)
{
    gpu->unclaimed = xrealloc(gpu->unclaimed, (gpu->n_unclaimed + 1) * sizeof(*gpu->unclaimed));
    struct holder *use = &gpu->unclaimed[gpu->n_unclaimed++];
    *use = (struct holder){.source = &unclaimed_source, .user = user ? xstrdup(user) : NULL};
    PB_COPY(use, process, uid);
    use->keys = holder_keys_of(use);
}

void unclaimed_set(struct gpu *gpu, const struct users_processes *processes,
                   const Pb__GpuLoad *load, mono_ns sampled_at, const struct node *node,
                   holder_sink *sink)
{
    for (size_t i = gpu->n_unclaimed; i--;)
        if (!sum_processes(processes, gpu->unclaimed[i].user).largest)
            end_use(gpu, i, node, sink);

    size_t first_new = gpu->n_unclaimed;
    for (size_t i = 0; i < processes->count; i++) {
        char digits[UID_TEXT_BYTES];
        const char *user = use_process_user(processes->items[i], digits);
        if (!unclaimed_find(gpu, user))
            add_use(gpu, processes->items[i], user);
    }

    gpu->details.unclaimed_hash = 0;
    for (size_t i = 0; i < gpu->n_unclaimed; i++) {
        struct holder *use = &gpu->unclaimed[i];
        struct sum sum = sum_processes(processes, use->user);
        assert(sum.largest);
        measure(gpu, use, load, &sum);
        if (i >= first_new) {
            use->started_at = sampled_at - (mono_ns)sum.idle_ms * MILLISECOND;
            sink(&(struct holder_record){HOLDER_START, node, gpu, use});
        }
        sink(&(struct holder_record){HOLDER_SAMPLE, node, gpu, use});
        gpu->details.unclaimed_hash = hash_number(gpu->details.unclaimed_hash, use->keys.user);
    }
}
