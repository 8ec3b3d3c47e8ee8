#include "core/usage/programs.h"

#include "core/cluster/unclaimed.h"
#include "core/usage/holder_message.h"

/* The job, claim or unclaimed use that the process is part of, or NULL if that is not known. */
static const struct holder *find_owner(const struct gpu *gpu, const Pb__Process *process,
                                       const char *user)
{
    if (gpu->facts.allocation_unknown)
        return NULL;
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (holder_owns_process(&gpu->holders[i], process))
            return &gpu->holders[i];
    return unclaimed_find(gpu, user);
}

void programs_list(struct arena *arena, const struct gpu *gpu, const Pb__GpuLoad *load,
                   const struct use_rules *rules, mono_ns now, Pb__Gpu *out)
{
    struct users_processes processes;
    use_list_processes(gpu->use, gpu->device, load, rules, &processes);
    for (size_t i = 0; i < processes.count; i++) {
        Pb__Process process = *processes.items[i];
        char digits[UID_TEXT_BYTES];
        const struct holder *owner = find_owner(gpu, &process, use_process_user(&process, digits));
        bool unclaimed = owner && owner->source->is_unclaimed;
        /* A program is idle for at least as long as `idle` says that its owner is. */
        if (owner && !owner->suspended && load->has_idle_ms) {
            uint64_t idle_ms = holder_idle_ms(owner->started_at, load->idle_ms, now);
            PB_SET(&process, idle_ms, idle_ms > process.idle_ms ? idle_ms : process.idle_ms);
        }
        if (owner && owner->source->is_pod)
            process.job = (char *)owner->job;
        Pb__Program *program = use_add_program(arena, out, &process);
        program->has_unclaimed = program->unclaimed = unclaimed;
    }
    use_sort_programs(out);
}
