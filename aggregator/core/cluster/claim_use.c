#include "core/cluster/claim_use.h"

#include "base/text.h"
#include "wire/load.h"
#include "wire/process_names.h"

#define QUIET_PERCENT 10

/* What the processes on one GPU leave open. */
struct survey {
    bool foreign;
    bool unattributed; /* Some process could be any claim's. */
    bool hidden_load;  /* The card does work that no process's own figure may show. */
};

/* An owner such as "controller" may be only the name of a key, whose work runs as anybody. */
static bool owners_are_accounts(const struct gpu *gpu)
{
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (!gpu->holders[i].has_uid && !gpu->holders[i].user_seen)
            return false;
    return true;
}

/* A container runs as root or as the user that its image names, whoever started it. */
bool claim_use_is_another_users(const struct gpu *gpu, const Pb__Process *process)
{
    return process->user && !process->container && owners_are_accounts(gpu) &&
           !gpu_holder_owns_process(gpu, process);
}

bool claim_use_is_foreign(const struct gpu *gpu, const Pb__Process *process,
                          const struct use_rules *rules)
{
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (holder_came_after(&gpu->holders[i], process))
            return false;
    return !process->ignored && use_by_process(process, gpu->device, rules) &&
           claim_use_is_another_users(gpu, process);
}

static struct survey survey_processes(const struct gpu *gpu, const Pb__GpuLoad *load,
                                      const struct use_rules *rules)
{
    struct survey survey = {0};
    bool explained = false;
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        bool may_work = !process->has_busy_percent || process->busy_percent > 0;
        explained = explained || (may_work && (!process->ignored || process->has_busy_percent));
        /* The work of MPS clients is put down to their server. */
        survey.hidden_load |= may_work && process_name_is_mps_server(process->name);
        survey.foreign |= claim_use_is_foreign(gpu, process, rules);
        survey.unattributed |= !process->ignored && (may_work || process->computes) &&
                               !gpu_holder_owns_process(gpu, process) &&
                               !claim_use_is_another_users(gpu, process);
    }
    survey.hidden_load |= !explained && load->busy_percent > QUIET_PERCENT;
    return survey;
}

/* The part of the GPU that is held by the claims to which the process may belong. */
static double part_of_owners(const struct gpu *gpu, const Pb__Process *process, size_t *count)
{
    double part = 0;
    for (const struct holder *other = gpu->holders; other < gpu->holders + gpu->n_holders;
         other++) {
        bool owns = holder_owns_process(other, process);
        part += owns ? gpu_part_of(gpu, other) : 0;
        *count += owns;
    }
    return part;
}

/* A process may belong to any of its owner's claims, so they divide its load by their sizes. Memory
 * is checked against each claim, and is not guessed. */
static void divide_among_claims(const struct gpu *gpu, struct holder *holder,
                                const Pb__GpuLoad *load)
{
    double percent = 0, part = gpu_part_of(gpu, holder);
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        if (!holder_owns_process(holder, process))
            continue;
        size_t owners = 0;
        double all = part_of_owners(gpu, process, &owners);
        holder->has_memory_bytes = holder->has_memory_bytes && owners == 1;
        if (process->busy_percent > 0)
            percent += process->busy_percent * (all > 0 ? part / all : 1);
    }
    holder->busy_percent = load_round_percent(percent * process_load_scale(load));
}

static bool one_owner_has_all_shares(const struct gpu *gpu)
{
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (gpu->holders[i].keys.user != gpu->holders->keys.user)
            return false;
    return gpu->facts.shares && gpu->facts.shares_used >= gpu->facts.shares;
}

static void measure_claim(const struct gpu *gpu, struct holder *holder, const Pb__GpuLoad *load,
                          struct survey survey)
{
    if (!holder->shares && gpu->n_holders == 1 && !survey.foreign) {
        holder_measure(holder, load);
        return;
    }
    bool any = holder_sum_processes(holder, load);
    if (any && gpu->n_holders > 1)
        divide_among_claims(gpu, holder, load);
    if (survey.unattributed || (!any && !load->processes_complete))
        holder->has_busy_percent = holder->has_memory_bytes = false;
    if (survey.hidden_load)
        holder->has_busy_percent = false;
    /* That owner has the card as surely as with a claim on all of it. */
    if (!survey.foreign && load->has_busy_percent && one_owner_has_all_shares(gpu))
        PB_SET(holder, busy_percent,
               load_round_percent(load->busy_percent * gpu_part_of(gpu, holder)));
}

bool claim_use_measure(struct gpu *gpu, const Pb__GpuLoad *load, const struct use_rules *rules)
{
    struct holder *end = gpu->holders + gpu->n_holders;
    for (struct holder *holder = gpu->holders; holder < end; holder++)
        for (size_t i = 0; holder->source->is_claim && !holder->user_seen && i < load->n_processes;
             i++)
            holder->user_seen = holder_owns_process(holder, load->processes[i]);

    struct survey survey = survey_processes(gpu, load, rules);
    for (struct holder *holder = gpu->holders; holder < end; holder++) {
        if (holder->source->is_claim)
            measure_claim(gpu, holder, load, survey);
        else
            holder_measure(holder, load);
    }
    return survey.foreign;
}
