#include "slurm/job_list.h"

#include "base/text.h"
#include "gres/hostlist.h"
#include "gres/record.h"
#include "slurm/command.h"
#include "slurm/parse.h"

#include <string.h>

/* Beyond this many new jobs, one command for all jobs is cheaper than one for each. */
#define MAX_SINGLE_JOBS 200

/* What squeue spends on unpacking the queue grows with what slurmctld spends on packing it. The
 * rest is this multiple of squeue's CPU time, less what any command needs to start. */
#define REST_PER_CPU_TIME 200
#define STARTUP_CPU_TIME (40 * MILLISECOND)

/* A controller that is slow to answer is busy, and gets this multiple of the time as a rest. */
#define REST_PER_WAIT 4
#define SLOW (500 * MILLISECOND)

/* A job may be replaced by a like one with no sign on its node, and is charged for that one's use
 * until the next listing. So one is due anyway after this multiple of what the last took, or after
 * this many intervals if that is sooner. */
#define PERIOD_PER_WAIT 100
#define INTERVALS_PER_LISTING 6

static bool has_gpus(const struct slurm_node *node)
{
    return node && text_has_words(node->gres, GRES_GPU);
}

static bool use_has_changed(const struct job_list *list, const struct slurm_node *node)
{
    const struct slurm_node *old = slurm_snapshot_node(list->listed, node->name);
    return has_gpus(node) && (!old || !text_equal(old->gres_used, node->gres_used) ||
                              old->free_cpus != node->free_cpus ||
                              old->free_memory_bytes != node->free_memory_bytes ||
                              !text_equal(old->last_busy, node->last_busy));
}

bool job_list_is_due(const struct job_list *list, const struct slurm_snapshot *nodes)
{
    bool due = !list->listed || nodes->polled_at >= list->due_at;
    for (size_t i = 0; i < nodes->n_nodes && !due; i++)
        due = use_has_changed(list, &nodes->nodes[i]);
    return due && nodes->polled_at >= list->rest_until;
}

static bool needs_details(const struct slurm_snapshot *snapshot, const struct slurm_job *job)
{
    if (!job->holds || job->described)
        return false;
    AUTO(arena) arena = arena_new();
    struct error err;
    const struct hostlist *nodes = hostlist_parse(arena, job->nodes, &err);
    struct strings names = nodes ? hostlist_expand(arena, nodes) : (struct strings){0};
    for (size_t i = 0; i < names.count; i++)
        if (has_gpus(slurm_snapshot_node(snapshot, names.items[i])))
            return true;
    return false;
}

/* A job keeps its GPUs for as long as it keeps its start time and its nodes. */
static void keep_details(const struct slurm_snapshot *listed, struct slurm_snapshot *snapshot)
{
    for (size_t i = 0; listed && i < snapshot->n_jobs; i++) {
        struct slurm_job *job = &snapshot->jobs[i];
        const struct slurm_job *old = slurm_snapshot_job(listed, job->id);
        if (old && old->described && job->holds && job->start &&
            text_equal(old->start, job->start) && text_equal(old->nodes, job->nodes))
            slurm_job_copy_details(snapshot->arena, job, old);
    }
}

/* Without a start time, a site's wrapper stands in for squeue, and nothing can be kept. */
static bool needs_all_details(const struct slurm_snapshot *snapshot)
{
    size_t count = 0;
    for (size_t i = 0; i < snapshot->n_jobs; i++)
        if (needs_details(snapshot, &snapshot->jobs[i]) &&
            (!snapshot->jobs[i].start || ++count > MAX_SINGLE_JOBS))
            return true;
    return false;
}

static bool is_queued_job(const struct slurm_snapshot *snapshot, const char *line)
{
    const char *digits = text_after(line, "JobId=");
    uint64_t id;
    return digits && text_take_u64(&digits, &id) && !slurm_snapshot_job(snapshot, id) &&
           strstr(line, " JobState=") && !strstr(line, " CPU_IDs=");
}

static bool ask_for_all_details(const struct job_list *list, struct slurm_snapshot *snapshot,
                                struct error *err)
{
    const char *argv[] = {"scontrol", "-a", "-d", "-o", "show", "job", "--local", NULL};
    FILE *answer = command_open(argv, list->timeout, list->stop_fd, &(mono_ns){0}, err);
    if (!answer)
        return false;
    char *line = NULL, *text = NULL;
    size_t capacity = 0, size = 0;
    FILE *kept = open_memstream(&text, &size);
    while (kept && getline(&line, &capacity, answer) > 0)
        if (!is_queued_job(snapshot, line))
            fputs(line, kept);
    bool complete = kept && fclose(kept) == 0;
    fclose(answer);
    for (size_t i = 0; i < snapshot->n_jobs; i++)
        slurm_job_copy_details(snapshot->arena, &snapshot->jobs[i], &(struct slurm_job){0});
    if (complete)
        slurm_parse_job_details(snapshot, text);
    free(line);
    free(text);
    return complete || FAIL(err, ERR_REFUSED, "there is no memory for scontrol's list of jobs");
}

/* Jobs that there is no time for are left for the next listing. */
static bool ask_for_single_details(struct job_list *list, struct slurm_snapshot *snapshot,
                                   bool *complete, struct error *err)
{
    AUTO(arena) arena = arena_new();
    mono_ns deadline = clock_now() + list->timeout;
    for (size_t i = 0; i < snapshot->n_jobs && *complete; i++) {
        struct slurm_job *job = &snapshot->jobs[i];
        if (!job->start || !needs_details(snapshot, job))
            continue;
        arena_reset(arena);
        const char *argv[] = {"scontrol", "-a",       "-d",      "-o", "show",
                              "job",      job->label, "--local", NULL};
        const char *text = command_run(arena, argv, list->timeout, list->stop_fd, err);
        if (text)
            slurm_parse_one_job(snapshot, job, text);
        else if (!strstr(err->message, "Invalid job id")) /* It may just have ended. */
            return false;
        *complete = clock_now() < deadline;
    }
    return true;
}

static bool ask_for_queue(const struct job_list *list, struct slurm_snapshot *snapshot,
                          mono_ns *cpu_time, struct error *err)
{
    AUTO(arena) arena = arena_new();
    const char *argv[] = {"squeue",      "--all",    "--local",     "--noheader", "--states",
                          SQUEUE_STATES, "--format", SQUEUE_FORMAT, NULL};
    const char *text =
        command_read(arena, command_open(argv, list->timeout, list->stop_fd, cpu_time, err), err);
    return text && slurm_parse_queue(snapshot, text, err);
}

static mono_ns longer(mono_ns a, mono_ns b)
{
    return a > b ? a : b;
}

void job_list_refresh(struct job_list *list, struct slurm_snapshot *nodes)
{
    struct error *err = &list->failure;
    mono_ns start = nodes->polled_at = clock_now(), cpu_time = 0;
    bool complete = true, answered = ask_for_queue(list, nodes, &cpu_time, err);
    if (answered)
        keep_details(list->listed, nodes);
    answered = answered && (!needs_all_details(nodes) || ask_for_all_details(list, nodes, err));
    /* A command for one job costs the controller next to nothing, and so earns it no rest. */
    mono_ns took = clock_now() - start;
    answered = answered && ask_for_single_details(list, nodes, &complete, err);

    slurm_snapshot_free(list->listed);
    list->listed = answered ? nodes : NULL;
    if (!answered)
        slurm_snapshot_free(nodes);
    mono_ns now = clock_now();
    mono_ns rest = longer(REST_PER_CPU_TIME * (cpu_time - STARTUP_CPU_TIME),
                          took > SLOW ? REST_PER_WAIT * took : 0);
    list->rest_until = now + (answered ? rest : took);
    mono_ns period = earliest(PERIOD_PER_WAIT * took, INTERVALS_PER_LISTING * list->interval);
    list->due_at = complete ? now + longer(2 * rest, period) : now;
    list->complete = complete;
}

bool job_list_add_to(const struct job_list *list, struct slurm_snapshot *snapshot,
                     struct error *err)
{
    if (!list->listed) {
        *err = list->failure;
        return false;
    }
    for (size_t i = 0; i < list->listed->n_jobs; i++) {
        struct slurm_job *job = slurm_snapshot_add_job(snapshot, &list->listed->jobs[i]);
        if (job->holds && !job->suspended)
            job->run_time += snapshot->polled_at - list->listed->polled_at;
    }
    for (size_t i = 0; i < snapshot->n_nodes; i++)
        snapshot->nodes[i].jobs_outdated =
            !list->complete || use_has_changed(list, &snapshot->nodes[i]);
    slurm_parse_holdings(snapshot);
    slurm_snapshot_list_machines(snapshot);
    return true;
}
