#include "core/cluster/holder.h"

#include "base/text.h"
#include "core/cluster/hash.h"
#include "wire/load.h"

const char *job_aliases_shown(struct job_aliases aliases, const char *raw_id)
{
    for (size_t i = 0; i < aliases.count; i++)
        if (text_equal(aliases.items[i].raw_id, raw_id))
            return aliases.items[i].job;
    return raw_id;
}

struct holder_keys holder_keys_of(const struct holder *holder)
{
    struct holder_keys keys = {hash_text(0, holder->job), hash_text(0, holder->user),
                               hash_text(0, holder->raw_id), hash_text(0, holder->alt_id),
                               hash_text(0, holder->job)};
    if (holder->job && strpbrk(holder->job, "_+")) {
        AUTO(arena) arena = arena_new();
        keys.whole_job =
            hash_text(0, arena_strndup(arena, holder->job, strcspn(holder->job, "_+")));
    }
    return keys;
}

bool holder_owns_process(const struct holder *holder, const Pb__Process *process)
{
    if (holder->source->is_claim)
        return !process->ignored && !holder_came_after(holder, process) &&
               ((process->user && text_equal(process->user, holder->user)) ||
                (holder->has_uid && process->has_uid && process->uid == holder->uid));
    if (holder->source->is_pod)
        return text_equal(process->pod_uid, holder->alt_id);
    return process->job &&
           (text_equal(process->job, holder->job) || text_equal(process->job, holder->raw_id) ||
            text_equal(process->job, holder->alt_id));
}

double process_load_scale(const Pb__GpuLoad *load)
{
    double sum = 0;
    for (size_t i = 0; i < load->n_processes; i++)
        sum += load->processes[i]->busy_percent > 0 ? load->processes[i]->busy_percent : 0;
    /* A card that seems idle must not make a process that works seem so. */
    double card =
        load->busy_percent >= 1 && bound_is_ceiling(load->bound) ? load->busy_percent : 100;
    return sum > card ? card / sum : 1;
}

bool holder_sum_processes(struct holder *holder, const Pb__GpuLoad *load)
{
    bool any = false;
    holder->has_busy_percent = holder->has_memory_bytes = true;
    double percent = 0;
    holder->memory_bytes = 0;
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        if (!holder_owns_process(holder, process))
            continue;
        any = true;
        holder->has_busy_percent = holder->has_busy_percent && process->has_busy_percent;
        holder->has_memory_bytes = holder->has_memory_bytes && process->has_memory_bytes &&
                                   process->memory_bytes <= INT64_MAX - holder->memory_bytes;
        percent += process->busy_percent > 0 ? process->busy_percent : 0;
        holder->memory_bytes += holder->has_memory_bytes ? process->memory_bytes : 0;
    }
    holder->busy_percent = any ? load_round_percent(percent * process_load_scale(load)) : 0;
    return any;
}

static void measure_processes(struct holder *holder, const Pb__GpuLoad *load)
{
    if (holder_sum_processes(holder, load))
        return;
    bool unowned = false;
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        bool has_owner = process->job || (holder->source->is_pod && process->pod_uid);
        /* A SLUID starts with "s", and may be this job's as long as its own is not known. */
        unowned = unowned || (!has_owner && process->computes) ||
                  (text_after(process->job, "s") && !text_after(holder->alt_id, "s"));
    }
    /* A holder with no process is idle only if no hidden or unowned process could be its own. */
    if (!load->processes_complete || unowned)
        holder->has_busy_percent = holder->has_memory_bytes = false;
}

void holder_measure(struct holder *holder, const Pb__GpuLoad *load)
{
    if (holder->shares) {
        measure_processes(holder, load);
    } else {
        PB_COPY(holder, load, busy_percent);
        holder->has_memory_bytes = load->has_memory_used_bytes;
        holder->memory_bytes = load->memory_used_bytes;
    }
}
