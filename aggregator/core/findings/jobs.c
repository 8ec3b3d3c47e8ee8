#include "core/findings/jobs.h"

#include "base/text.h"
#include "base/units.h"
#include "core/alloc/alloc.h"
#include "core/cluster/claim_use.h"
#include "wire/device.h"

static const char *shown(const struct finding_list *list, const char *name)
{
    return list->context.hide_names ? "hidden" : name;
}

static void check_processes(const struct finding_list *list, const struct gpu *gpu,
                            const Pb__GpuLoad *load)
{
    struct arena *arena = list->context.arena;
    const struct alloc *alloc = list->context.alloc;
    /* Only a poll that began after the use did can show that nobody holds the GPU. */
    bool unheld = !gpu_is_held(gpu) && gpu->in_use_since < alloc_node_known_at(alloc, list->node);
    /* A job that is not listed may have started since, but not where the holder still runs. */
    bool taken = false, pods = list->node->facts.runs_pods;
    for (size_t i = 0; i < load->n_processes && gpu->facts.held_whole; i++)
        taken = taken || gpu_holder_owns_process(gpu, load->processes[i]);
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        enum alloc_job_state job = list->node->allocation.source->job_state(list->node, process);
        bool outlived = job == ALLOC_JOB_ENDED || ((unheld || taken) && job == ALLOC_JOB_ABSENT);
        const char *id = text_or(alloc_job_of_process(list->node, process), process->pod_uid);
        if (process->ignored || !(outlived || (unheld && job == ALLOC_JOB_NONE)))
            continue;
        finding_list_add(
            list,
            finding_new(
                arena, FINDING_WARNING, outlived ? "process-outlived-job" : "process-without-job",
                "GPU %s: pid %u (%s)%s%s %s", device_name(arena, gpu->device), process->pid,
                shown(list, text_or(process->user, "unknown user")),
                process->has_memory_bytes ? " holds " : "",
                process->has_memory_bytes
                    ? arena_printf(arena, "%s and", format_size(arena, process->memory_bytes))
                    : "",
                outlived ? arena_printf(arena, "has outlived %s %s", pods ? "pod" : "job",
                                        shown(list, id))
                : pods   ? "belongs to no pod that holds the GPU"
                         : "belongs to no job"),
            "end the process, or the next job there shares the GPU with it");
    }
}

static void check_holders(const struct finding_list *list, const struct gpu *gpu)
{
    struct arena *arena = list->context.arena;
    if (!gpu_has_failed(gpu) && gpu->facts.condition != PB__REASON__REASON_HUNG)
        return;
    for (const struct holder *holder = gpu->holders; holder < gpu->holders + gpu->n_holders;
         holder++)
        finding_list_add(list,
                         finding_new(arena, FINDING_ERROR, "job-on-failed-gpu",
                                     "%s %s (%s) is on GPU %s, which is %s",
                                     holder->source->is_claim ? "claim"
                                     : holder->source->is_pod ? "pod"
                                                              : "job",
                                     shown(list, holder->job), shown(list, holder->user),
                                     device_name(arena, gpu->device),
                                     PB_WORD(arena, reason, gpu->facts.condition)),
                         holder->source->is_pod
                             ? "tell its owner, or cordon the node and delete the pod"
                             : "tell the user, or requeue the job");
}

static void check_foreign(const struct finding_list *list, const struct gpu *gpu,
                          const Pb__GpuLoad *load)
{
    struct arena *arena = list->context.arena;
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        if (!claim_use_is_foreign(gpu, process, &cluster_policy(list->context.cluster)->use))
            continue;
        finding_list_add(
            list,
            finding_new(arena, FINDING_WARNING, "foreign-process",
                        "GPU %s: pid %u (%s) uses it without a claim, while %s has one",
                        device_name(arena, gpu->device), process->pid, shown(list, process->user),
                        gpu->n_holders > 1 || list->context.hide_names ? "another user"
                                                                       : gpu->holders->user),
            "ask its user to end the process, or to start it with `gpuroll run`");
    }
}

void findings_check_jobs(const struct finding_list *list)
{
    const struct node *node = list->node;
    const Pb__Load *load = NULL;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        if (gpu->facts.allocation_unknown)
            continue;
        check_holders(list, gpu);
        if (gpu->facts.foreign_process && gpu_is_claimed(gpu)) {
            load = load ? load : node_unpack_load(node, list->context.arena);
            check_foreign(list, gpu, load->gpus[gpu - node->gpus]);
        }
        if (!node->allocation.source->job_state || !gpu->facts.use.in_use || !gpu->facts.configured)
            continue;
        load = load ? load : node_unpack_load(node, list->context.arena);
        check_processes(list, gpu, load->gpus[gpu - node->gpus]);
    }
}

bool findings_are_about_jobs(const char *code)
{
    return text_after(code, "process-") || text_equal(code, "job-on-failed-gpu") ||
           text_equal(code, "foreign-process");
}
