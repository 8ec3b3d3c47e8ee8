#include "activity.h"

#include "base/text.h"
#include "wire/device.h"
#include "wire/load.h"
#include "wire/process_names.h"

#define LONGEST_GAP 2 /* An idle time survives this many samples with an unknown load. */

struct idle_device {
    const char *name;
    mono_ns since;
    unsigned gap; /* The number of samples in a row with an unknown load. */
};

/* A process that is on several GPUs counts as the last of these that it is on any. */
enum work {
    WORK_NONE,
    WORK_UNKNOWN,
    WORK_SOME, /* Also if its card does work that may be its own. */
};

struct idle_process {
    uint32_t pid;
    uint32_t gpus; /* How many it has open. */
    enum work work;
    mono_ns since;
    unsigned gap;
};

static const struct idle_device *find_idle(const struct activity *activity, const char *name)
{
    for (size_t i = 0; i < activity->count; i++)
        if (text_equal(activity->items[i].name, name))
            return &activity->items[i];
    return NULL;
}

/* Whether the processes' own figures show whose the card's load is. Those of MPS clients do not,
 * because their work is put down to their server. */
static bool load_is_attributed(const Pb__GpuLoad *load)
{
    double sum = 0;
    for (size_t i = 0; i < load->n_processes; i++) {
        if (process_name_is_mps_server(load->processes[i]->name))
            return false;
        sum += load->processes[i]->busy_percent;
    }
    return sum >= WORKING_PERCENT && 2 * sum >= load->busy_percent;
}

static void note_processes(struct activity *next, const Pb__Device *device, const Pb__GpuLoad *load)
{
    bool card_idle = load->has_idle_ms && !load_is_working(load),
         attributed = load_is_attributed(load);
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        /* NVML gives figures only for the processes that have done something. */
        bool known = process->has_busy_percent || device->vendor == PB__VENDOR__VENDOR_NVIDIA;
        enum work work = process->busy_percent >= WORKING_PERCENT ? WORK_SOME
                         : card_idle || (attributed && known)     ? WORK_NONE
                         : load_is_working(load)                  ? WORK_SOME
                                                                  : WORK_UNKNOWN;
        ARENA_APPEND(next->arena, next->processes, next->n_processes,
                     (struct idle_process){.pid = process->pid, .gpus = 1, .work = work});
    }
}

static int compare_pids(const void *left, const void *right)
{
    return COMPARE(((const struct idle_process *)left)->pid,
                   ((const struct idle_process *)right)->pid);
}

static const struct idle_process *find_process(const struct activity *activity, uint32_t pid)
{
    return activity->n_processes
               ? bsearch(&(struct idle_process){.pid = pid}, activity->processes,
                         activity->n_processes, sizeof(*activity->processes), compare_pids)
               : NULL;
}

/* Leaves one entry for each pid. */
static void merge_processes(struct activity *next)
{
    sort(next->processes, next->n_processes, sizeof(*next->processes), compare_pids);
    size_t kept = 0;
    for (size_t i = 0; i < next->n_processes; i++) {
        const struct idle_process *process = &next->processes[i];
        if (!kept || next->processes[kept - 1].pid != process->pid) {
            next->processes[kept++] = *process;
            continue;
        }
        struct idle_process *first = &next->processes[kept - 1];
        first->gpus++;
        first->work = process->work > first->work ? process->work : first->work;
    }
    next->n_processes = kept;
}

static void update_processes(const struct activity *before, struct activity *next,
                             const struct sample *sample)
{
    for (size_t i = 0; i < sample->discovery->n_gpus; i++)
        note_processes(next, sample->discovery->gpus[i]->device, sample->loads[i]);
    merge_processes(next);
    for (size_t i = 0; i < next->n_processes; i++) {
        struct idle_process *process = &next->processes[i];
        const struct idle_process *old = find_process(before, process->pid);
        process->gap = old && process->work == WORK_UNKNOWN ? old->gap + 1 : 0;
        /* Opening another GPU is a sign of life too. */
        bool lasts = old && process->work != WORK_SOME && process->gap <= LONGEST_GAP &&
                     process->gpus <= old->gpus;
        process->since = lasts ? old->since : sample->now;
    }
    for (size_t i = 0; i < sample->discovery->n_gpus; i++) {
        for (size_t p = 0; p < sample->loads[i]->n_processes; p++) {
            Pb__Process *process = sample->loads[i]->processes[p];
            const struct idle_process *found = find_process(next, process->pid);
            if (found && (found->work != WORK_UNKNOWN || sample->loads[i]->has_idle_ms))
                PB_SET(process, idle_ms, (uint64_t)((sample->now - found->since) / MILLISECOND));
        }
    }
}

void activity_update(struct activity *activity, struct sample *sample)
{
    struct activity next = {.arena = arena_new()};
    for (size_t i = 0; i < sample->discovery->n_gpus; i++) {
        Pb__GpuLoad *load = sample->loads[i];
        const char *name = arena_strdup(
            next.arena, device_name(sample->arena, sample->discovery->gpus[i]->device));
        const struct idle_device *old = find_idle(activity, name);
        bool working = load_is_working(load);

        if (load->has_busy_percent && (working || load->bound != PB__BOUND__BOUND_LOWER)) {
            mono_ns since = old && !working ? old->since : sample->now;
            ARENA_APPEND(next.arena, next.items, next.count, (struct idle_device){name, since, 0});
            PB_SET(load, idle_ms, (uint64_t)((sample->now - since) / MILLISECOND));
        } else if (old && !working && old->gap < LONGEST_GAP) {
            ARENA_APPEND(next.arena, next.items, next.count,
                         (struct idle_device){name, old->since, old->gap + 1});
        }
    }
    update_processes(activity, &next, sample);
    arena_free(activity->arena);
    *activity = next;
}
