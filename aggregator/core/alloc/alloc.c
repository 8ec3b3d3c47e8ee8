#include "core/alloc/alloc.h"

#include "core/alloc/claim_nodes.h"
#include "core/alloc/claims_source.h"
#include "core/alloc/drain_plan.h"
#include "core/alloc/job_cache.h"
#include "core/alloc/kubernetes_cache.h"
#include "core/alloc/kubernetes_source.h"
#include "core/alloc/simulated_source.h"
#include "core/alloc/slurm_source.h"
#include "core/alloc/twins.h"
#include "core/alloc/unclaimed_processes.h"
#include "core/cluster/hash.h"

/* A node gets the first that covers it. The last covers every node. */
static const struct alloc_source *const sources[] = {&slurm_source, &kubernetes_source,
                                                     &simulated_source, &claims_source};

static const char *node_name(void *context, struct arena *arena, const char *agent_name)
{
    const struct alloc *alloc = context;
    return slurm_conf_node_name(arena, cluster_policy(alloc->cluster)->gres.slurm, agent_name);
}

static const struct alloc_source *find_source(const struct alloc *alloc, const struct node *node)
{
    size_t i = 0;
    while (i + 1 < ARRAY_LEN(sources) && !sources[i]->covers(alloc, node))
        i++;
    return sources[i];
}

static void choose_source(void *context, struct node *node)
{
    const struct alloc *alloc = context;
    slurm_source_note_listing(alloc, node);
    const struct alloc_source *source = find_source(alloc, node);
    bool standalone = source->runs_pods || (alloc->slurm && !source->claim_refusal);
    node->merge_due = node->merge_due || standalone != node->facts.standalone;
    node->facts.standalone = standalone;
    node->facts.runs_pods = source->runs_pods;
    if (source == node->allocation.source)
        return;
    /* The old source's holders end, and it may have changed the GPU's shares. */
    for (struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        gpu_set_holders(gpu, NULL, 0, node, node->holder_sink);
        gpu->facts.held_whole = gpu->facts.planned_whole = false;
        gpu->facts.shares = gpu->facts.shares_used = gpu->facts.shares_planned = 0;
        gpu->facts.booked_bytes = gpu->facts.booked_bytes_planned = gpu->facts.kept_for = 0;
        gpu->facts.withheld = PB__REASON__REASON_UNSPECIFIED;
    }
    free(node->drain.failure);
    node->drain = (struct node_drain){0};
    node->has_twin = false;
    node->allocation.source = source;
    node->merge_due = true;
}

static void allocate(void *context, struct node *node)
{
    const struct alloc_source *source = node->allocation.source;
    free(node->allocation.doubt);
    node->allocation = (struct node_allocation){.alloc = context, .source = source};
    node->facts.allocation =
        (struct node_allocation_facts){.claimable = !source->claim_refusal, .pool = source->pool};
    source->apply(context, node);

    uint64_t hash = 0;
    for (size_t i = 0; i < node->allocation.partitions.count; i++)
        hash = hash_text(hash, node->allocation.partitions.items[i]);
    node->facts.allocation.partitions_hash = hash;
}

static void take_load(struct node *node, const Pb__Load *load)
{
    if (node->allocation.source->take_load)
        node->allocation.source->take_load(node, load);
}

static void find_unclaimed(struct node *node, const Pb__Load *load)
{
    const struct alloc *alloc = node->allocation.alloc;
    unclaimed_processes_find(node, load, &cluster_policy(alloc->cluster)->use,
                             alloc_node_known_at(alloc, node));
}

void alloc_init(struct alloc *alloc, const struct policy *policy, holder_sink *sink)
{
    struct cluster_hooks hooks = {alloc,     node_name,      choose_source, allocate,
                                  take_load, find_unclaimed, sink};
    *alloc = (struct alloc){.cluster = cluster_new(policy, hooks)};
    alloc->jobs = job_cache_new();
}

static void free_old_polls(struct alloc *alloc)
{
    struct slurm_snapshot *poll = TAKE(alloc->slurm_before),
                          *answer = TAKE(alloc->slurm_answer_before);
    if (poll != answer)
        slurm_snapshot_free(poll);
    if (answer != alloc->slurm_answer)
        slurm_snapshot_free(answer);
}

void alloc_clear(struct alloc *alloc)
{
    job_cache_free(alloc->jobs);
    cluster_free(alloc->cluster);
    free_old_polls(alloc);
    if (alloc->slurm_answer != alloc->slurm)
        slurm_snapshot_free(alloc->slurm_answer);
    slurm_snapshot_free(alloc->slurm);
    kube_cache_free(alloc->kubernetes);
    grants_clear(&alloc->grants);
    twins_clear(alloc);
}

static struct node *update_next_from_poll(struct alloc *alloc)
{
    struct node *node = alloc->slurm_before ? cluster_next_outdated(alloc->cluster) : NULL;
    if (node)
        cluster_update_node(alloc->cluster, node);
    else
        free_old_polls(alloc);
    return node;
}

struct node *alloc_update_next(struct alloc *alloc)
{
    struct node *node = update_next_from_poll(alloc);
    if (!node && (node = kubernetes_source_next_outdated(alloc)))
        cluster_update_node(alloc->cluster, node);
    return node;
}

static void take_slurm_poll(struct alloc *alloc, struct slurm_snapshot *poll)
{
    while (update_next_from_poll(alloc))
        continue;
    alloc->slurm_before = alloc->slurm;
    alloc->slurm_answer_before = alloc->slurm_answer;
    alloc->slurm = poll;
    if (!poll->failure)
        alloc->slurm_answer = poll;
    /* The first poll takes the nodes from another source, which must not grant them meanwhile. */
    if (alloc->slurm_before)
        cluster_outdate_all(alloc->cluster);
    else
        cluster_update_all(alloc->cluster);
}

void alloc_take_update(struct alloc *alloc, struct alloc_update update)
{
    if (update.slurm)
        take_slurm_poll(alloc, update.slurm);
    if (update.kubernetes)
        kubernetes_source_take_change(alloc, update.kubernetes);
}

void alloc_set_policy(struct alloc *alloc, const struct policy *policy)
{
    cluster_set_policy(alloc->cluster, policy);
    struct node_list nodes = cluster_nodes_unsorted(alloc->cluster);
    for (size_t i = 0; i < nodes.count; i++)
        if (find_source(alloc, nodes.items[i]) != nodes.items[i]->allocation.source)
            cluster_update_node(alloc->cluster, nodes.items[i]);
}

bool alloc_has_pool(const struct alloc *alloc, enum alloc_pool pool)
{
    if (pool == POOL_CLAIMS)
        return cluster_policy(alloc->cluster)->claim_nodes || !(alloc->slurm || alloc->kubernetes);
    return pool == POOL_SLURM ? alloc->slurm != NULL : alloc->kubernetes != NULL;
}

const char *alloc_pool_word(enum alloc_pool own, enum alloc_pool wanted)
{
    static const char *const inside[POOLS] = {
        [POOL_SLURM] = "in_slurm", [POOL_KUBERNETES] = "in_kubernetes"};
    static const char *const outside[POOLS] = {
        [POOL_SLURM] = "outside_slurm", [POOL_KUBERNETES] = "outside_kubernetes"};
    return own == POOL_CLAIMS ? outside[wanted] : inside[own];
}

const char *alloc_claim_refusal(const struct alloc *alloc)
{
    if (alloc_has_pool(alloc, POOL_CLAIMS))
        return NULL;
    if (alloc->slurm && alloc->kubernetes)
        return "Slurm and Kubernetes are the only authorities on these nodes; ask with a job or a pod";
    return (alloc->slurm ? &slurm_source : &kubernetes_source)->claim_refusal;
}

const char *alloc_renewal_refusal(const struct alloc *alloc, const char *name)
{
    const struct node *node = cluster_find(alloc->cluster, name);
    if (node && node->allocation.source == &kubernetes_source)
        return kubernetes_source.claim_refusal;
    if (slurm_source_owns(alloc, name))
        return slurm_source.claim_refusal;
    return !node && alloc->kubernetes && !claim_nodes_has_name(alloc, name)
               ? kubernetes_source.claim_refusal
               : NULL;
}

const char *alloc_job_of_process(const struct node *node, const Pb__Process *process)
{
    return process->job || !process->pod_uid
               ? job_aliases_shown(node->allocation.job_aliases, process->job)
               : kubernetes_source_name_pod(node, process->pod_uid);
}

static mono_ns known_at(const struct alloc *alloc, const struct alloc_source *source,
                        const struct node *node)
{
    return source->known_at ? source->known_at(alloc, node) : ALLOC_ALWAYS_CURRENT;
}

bool alloc_may_list(const struct alloc *alloc, const struct node *node)
{
    return slurm_source_may_list(alloc, node) || kubernetes_source_may_list(alloc, node);
}

mono_ns alloc_known_at(const struct alloc *alloc)
{
    mono_ns oldest = ALLOC_ALWAYS_CURRENT;
    for (size_t i = 0; i < ARRAY_LEN(sources); i++)
        if (known_at(alloc, sources[i], NULL) < oldest)
            oldest = known_at(alloc, sources[i], NULL);
    return oldest;
}

mono_ns alloc_node_known_at(const struct alloc *alloc, const struct node *node)
{
    return known_at(alloc, node->allocation.source, node);
}

bool alloc_check_names(const struct alloc *alloc, const struct job_needs *needs, struct error *err)
{
    if (!needs->partitions.count && !needs->reservation)
        return true;
    if (!alloc->slurm)
        return FAIL(
            err, ERR_INVALID,
            "there are no partitions or reservations, because the aggregator does not poll Slurm");
    return !alloc->slurm_answer || slurm_source_check_names(alloc->slurm_answer, needs, err);
}

struct job_obstacle alloc_find_obstacle(const struct node *node, const struct job_needs *needs,
                                        mono_ns start, bool emptied)
{
    return node->facts.allocation.scheduled
               ? node->allocation.source->find_obstacle(node, needs, start, emptied)
               : (struct job_obstacle){.kind = OBSTACLE_NONE};
}

mono_ns alloc_jobs_end_by(const struct node *node)
{
    return node->facts.allocation.scheduled ? node->allocation.source->jobs_end_by(node)
                                            : ALLOC_NEVER;
}

void alloc_check_unreported(const struct alloc *alloc, const struct hostlist *wanted,
                            struct arena *arena, Pb__ProblemsReply *out)
{
    for (size_t i = 0; i < ARRAY_LEN(sources); i++)
        if (sources[i]->check_unreported)
            sources[i]->check_unreported(alloc, wanted, arena, out);
}

void alloc_check_sources(const struct alloc *alloc, struct arena *arena, Pb__ProblemsReply *out)
{
    for (size_t i = 0; i < ARRAY_LEN(sources); i++)
        if (sources[i]->check_self)
            sources[i]->check_self(alloc, arena, out);
}

bool alloc_can_look_up(const struct alloc *alloc, const char *id)
{
    return alloc->slurm && !alloc->slurm->failure && job_cache_takes_id(id);
}

struct alloc_defaults alloc_defaults_of(const struct policy *policy)
{
    const struct slurm_conf *conf = policy->gres.slurm;
    return conf ? (struct alloc_defaults){conf->least_loaded, conf->span, .exact_types = true}
                : (struct alloc_defaults){0};
}

struct drain_plan alloc_plan_drains(const struct alloc *alloc, struct arena *arena,
                                    const struct drain_rules *rules, drain_finder *find,
                                    struct drain_history *history, mono_ns repeat_after,
                                    mono_ns now)
{
    return drain_plan_make(arena, alloc->cluster, rules, find, history, repeat_after, now);
}

void alloc_note_failed_drain(const struct alloc *alloc, const struct drain_action *action)
{
    drain_plan_note_failure(alloc->cluster, action);
}

char *alloc_scheduler_version(const struct alloc *alloc, struct arena *arena)
{
    const struct slurm_snapshot *answer = alloc->slurm_answer;
    return answer && answer->version ? slurm_version_text(arena, answer->version) : NULL;
}
