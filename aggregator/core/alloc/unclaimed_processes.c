#include "core/alloc/unclaimed_processes.h"

#include "base/text.h"
#include "core/alloc/source.h"
#include "core/cluster/claim_use.h"
#include "core/cluster/unclaimed.h"

/* A job can start a process outside its cgroup, as with docker or ssh. A user whom the node knows
 * only by number may be the one whom the scheduler knows by name. */
static bool could_be_a_jobs(const struct gpu *gpu, const Pb__Process *process)
{
    if (!process->user || process->container ||
        text_trailing_digits(process->user) == strlen(process->user))
        return true;
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (text_equal(gpu->holders[i].user, process->user))
            return true;
    return false;
}

/* `taken` says that the job which has the whole GPU still runs there, so no other has got it. */
static bool is_beside_holders(const struct node *node, const struct gpu *gpu,
                              const Pb__Process *process, bool taken)
{
    const struct alloc_source *source = node->allocation.source;
    if (gpu_holder_owns_process(gpu, process))
        return false;
    if (gpu_is_claimed(gpu))
        return !process->ignored && claim_use_is_another_users(gpu, process);
    bool pod_among_pods = process->pod_uid && source->runs_pods;
    if (!process->job && !pod_among_pods)
        return !process->ignored && gpu->n_holders && !could_be_a_jobs(gpu, process);
    return taken || (source->job_state && source->job_state(node, process) == ALLOC_JOB_ENDED);
}

static void keep_unclaimed(const struct node *node, const struct gpu *gpu, mono_ns known_at,
                           struct users_processes *processes)
{
    if (!gpu_is_held(gpu)) {
        /* Only a poll that began after the use did can show that it is no new job's. */
        if (!gpu->n_unclaimed && gpu->in_use_since >= known_at)
            processes->count = 0;
        return;
    }
    bool taken = false;
    for (size_t i = 0; i < processes->count && gpu->facts.held_whole && !taken; i++)
        taken = gpu_holder_owns_process(gpu, processes->items[i]);
    size_t kept = 0;
    for (size_t i = 0; i < processes->count; i++)
        if (is_beside_holders(node, gpu, processes->items[i], taken))
            processes->items[kept++] = processes->items[i];
    processes->count = kept;
}

void unclaimed_processes_find(struct node *node, const Pb__Load *load,
                              const struct use_rules *rules, mono_ns known_at)
{
    for (size_t i = 0; i < node->n_gpus; i++) {
        struct gpu *gpu = &node->gpus[i];
        if (!gpu->has_processes && !gpu->n_unclaimed)
            continue;
        struct users_processes processes;
        use_list_processes(gpu->use, gpu->device, load->gpus[i], rules, &processes);
        if (gpu->facts.allocation_unknown || gpu->facts.holder_hidden)
            processes.count = 0;
        keep_unclaimed(node, gpu, known_at, &processes);
        unclaimed_set(gpu, &processes, load->gpus[i], node->sampled_at, node, node->holder_sink);
    }
}
