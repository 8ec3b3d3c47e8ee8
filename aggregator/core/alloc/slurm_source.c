#include "core/alloc/slurm_source.h"

#include "base/text.h"
#include "core/alloc/claim_nodes.h"
#include "core/alloc/kubernetes_source.h"
#include "core/alloc/slurm_gres.h"
#include "core/alloc/slurm_join.h"
#include "core/alloc/slurm_obstacle.h"
#include "core/cluster/hash.h"

#define UNREACHABLE "slurm-unreachable"

const struct slurm_node *slurm_source_node(const struct node *node)
{
    return node->allocation.source == &slurm_source ? node->allocation.source_data : NULL;
}

const struct slurm_snapshot *slurm_source_poll(const struct node *node)
{
    const struct alloc *alloc = node->allocation.alloc;
    return alloc->slurm_before && cluster_is_outdated(alloc->cluster, node) ? alloc->slurm_before
                                                                            : alloc->slurm;
}

/* The node in the latest poll, or NULL. Polls mostly list the same nodes, which saves a search. */
static const struct slurm_node *find_latest(const struct alloc *alloc, const struct node *node)
{
    const struct slurm_node *slurm = slurm_source_node(node);
    if (slurm_source_poll(node) == alloc->slurm)
        return slurm;
    size_t index = slurm ? (size_t)(slurm - alloc->slurm_before->nodes) : SIZE_MAX;
    return index < alloc->slurm->n_nodes && text_equal(alloc->slurm->nodes[index].name, slurm->name)
               ? &alloc->slurm->nodes[index]
               : slurm_snapshot_node(alloc->slurm, node->name);
}

const struct node **slurm_source_match_nodes(const struct alloc *alloc, struct arena *arena)
{
    const struct node **matched = arena_alloc(arena, alloc->slurm->n_nodes * sizeof(*matched));
    struct node_list nodes = cluster_nodes_unsorted(alloc->cluster);
    for (size_t i = 0; alloc->slurm->n_nodes && i < nodes.count; i++) {
        node_list_prefetch_allocation(nodes, i);
        const struct slurm_node *slurm = find_latest(alloc, nodes.items[i]);
        if (slurm)
            matched[slurm - alloc->slurm->nodes] = nodes.items[i];
    }
    return matched;
}

/* The agents on the aggregator's own host all have one host name and address, whichever nodes they
 * report for, so those say nothing. */
static bool mentions_machine(const struct slurm_snapshot *snapshot, const struct node *node)
{
    const char *address = node->sessions.count ? node->sessions.items[0]->address : NULL;
    bool remote = address && !text_after(address, "127.") && !text_equal(address, "::1");
    return remote && (slurm_snapshot_mentions(snapshot, address) ||
                      slurm_snapshot_mentions(snapshot, node->inventory->host));
}

/* While the controller is down, its last answer holds. */
static bool is_listed(const struct alloc *alloc, const struct node *node)
{
    AUTO(arena) arena = arena_new();
    const struct slurm_conf *conf = cluster_policy(alloc->cluster)->gres.slurm;
    const struct slurm_snapshot *answer = alloc->slurm_answer;
    return (conf && slurm_conf_find(arena, conf, node->name)) ||
           (answer &&
            (slurm_snapshot_mentions(answer, node->name) || mentions_machine(answer, node)));
}

/* A dynamic node has no NodeName line, and a configless site may have no slurm.conf here, so the
 * controller's Gres= stands in. */
static void note_merge_inputs(const struct alloc *alloc, struct node *node)
{
    const struct slurm_snapshot *answer = alloc->slurm_answer;
    const struct slurm_node *slurm = answer ? slurm_snapshot_node(answer, node->name) : NULL;
    bool stands_in = slurm && (!cluster_policy(alloc->cluster)->gres.slurm ||
                               strings_contain(slurm->state, "dynamic_norm"));
    const char *gres = stands_in ? text_or(slurm->gres, "") : NULL;
    unsigned version = slurm ? answer->version : 0;
    if (text_equal(gres, node->controller_gres) && version == node->scheduler_version)
        return;
    free(node->controller_gres);
    node->controller_gres = gres ? xstrdup(gres) : NULL;
    node->scheduler_version = version;
    node->merge_due = true;
}

void slurm_source_note_listing(const struct alloc *alloc, struct node *node)
{
    note_merge_inputs(alloc, node);
    if (alloc->slurm && !node->scheduler_listed && is_listed(alloc, node)) {
        node->scheduler_listed = node->merge_due = true;
        node->stored = false;
    }
}

bool slurm_source_may_list(const struct alloc *alloc, const struct node *node)
{
    const struct slurm_conf *conf = cluster_policy(alloc->cluster)->gres.slurm;
    bool unknown =
        (conf && gres_fatal_note(&conf->parse)) || (alloc->slurm && !alloc->slurm_answer);
    return (unknown && node->scheduler_listed) || is_listed(alloc, node);
}

bool slurm_source_owns(const struct alloc *alloc, const char *name)
{
    const struct node *node = alloc->slurm ? cluster_find(alloc->cluster, name) : NULL;
    return node ? node->scheduler_listed || !claim_nodes_has(alloc, node)
                : alloc->slurm && !claim_nodes_has_name(alloc, name);
}

static bool is_left_to_kubernetes(const struct alloc *alloc, const struct node *node)
{
    return (kubernetes_source_has_gpus(alloc, node) ||
            (kubernetes_source_may_list(alloc, node) && !claim_nodes_has(alloc, node))) &&
           !slurm_source_may_list(alloc, node);
}

/* A node that is merely missing from a poll is still Slurm's, with its allocation unknown. Only
 * claim_nodes exempts a node, and only if Slurm's nodes are known and it has never been one. */
static bool covers(const struct alloc *alloc, const struct node *node)
{
    const struct slurm_conf *conf = cluster_policy(alloc->cluster)->gres.slurm;
    return alloc->slurm && !is_left_to_kubernetes(alloc, node) &&
           (node->scheduler_listed || !claim_nodes_has(alloc, node) ||
            (conf ? gres_fatal_note(&conf->parse) != NULL : !alloc->slurm_answer) ||
            is_listed(alloc, node));
}

bool slurm_source_check_names(const struct slurm_snapshot *snapshot, const struct job_needs *needs,
                              struct error *err)
{
    for (size_t i = 0; i < needs->partitions.count; i++)
        if (!slurm_snapshot_partition(snapshot, needs->partitions.items[i]))
            return FAIL(err, ERR_INVALID, "Slurm has no partition '%.100s'; `sinfo -s` lists them",
                        needs->partitions.items[i]);
    return !needs->reservation || slurm_snapshot_reservation(snapshot, needs->reservation) ||
           FAIL(err, ERR_INVALID, "Slurm shows the aggregator no reservation '%.100s'",
                needs->reservation);
}

/* The smallest job is judged as of the poll, so that the facts do not change between polls. */
static struct job_obstacle find_obstacle(const struct node *node, const struct job_needs *needs,
                                         mono_ns start, bool emptied)
{
    const struct slurm_snapshot *snapshot = slurm_source_poll(node);
    return slurm_obstacle_find(snapshot, slurm_source_node(node), needs,
                               needs->smallest ? snapshot->polled_at : start, emptied);
}

static mono_ns jobs_end_by(const struct node *node)
{
    const struct slurm_node *slurm = slurm_source_node(node);
    mono_ns last = slurm->free_cpus < slurm->cpus && !slurm->n_holdings ? ALLOC_NEVER : 0;
    for (size_t i = 0; i < slurm->n_holdings; i++) {
        mono_ns ends_by = slurm->holdings[i].job->ends_by;
        last = !ends_by ? ALLOC_NEVER : ends_by > last ? ends_by : last;
    }
    return last;
}

/* Sets all the facts that the smallest job's obstacle depends on, whoever asks in whichever
 * partitions. */
static void note_obstacles(const struct slurm_snapshot *snapshot, const struct slurm_node *slurm,
                           struct node_allocation_facts *facts)
{
    struct job_obstacle nearest = {.reason = PB__REASON__REASON_PARTITION_DOWN};
    for (size_t i = 0; i < slurm->partitions.count; i++) {
        struct job_needs needs = {.partitions = {&slurm->partitions.items[i], 1}, .smallest = true};
        struct job_obstacle obstacle =
            slurm_obstacle_find(snapshot, slurm, &needs, snapshot->polled_at, false);
        nearest = obstacle.kind > nearest.kind ? obstacle : nearest;
        facts->obstacles_hash = hash_number(facts->obstacles_hash, obstacle.kind);
        const struct slurm_partition *partition =
            slurm_snapshot_partition(snapshot, obstacle.partition);
        facts->limits_users |=
            partition && (partition->groups.count || partition->root_only || partition->no_root);
    }
    facts->blocked = nearest.reason;
    facts->unschedulable_reason = slurm_obstacle_out_of_service(snapshot, slurm);
}

/* Whether the node is idle, or one job has all its GPUs. Their order then makes no difference. */
static bool is_used_evenly(const struct slurm_node *slurm, size_t n_gpus)
{
    AUTO(arena) arena = arena_new();
    struct slurm_gres_items used;
    if (!slurm_gres_items_parse(arena, slurm->gres_used, &used) ||
        slurm_gres_items_total(used, GRES_SHARD) || slurm_gres_items_total(used, GRES_MPS))
        return false;
    uint64_t held = slurm_gres_items_total(used, GRES_GPU);
    return !held || (held == n_gpus && slurm->n_holdings == 1);
}

static void apply(const struct alloc *alloc, struct node *node)
{
    const struct slurm_node *slurm = slurm_snapshot_node(alloc->slurm, node->name);
    struct slurm_snapshot poll = *alloc->slurm;
    if (slurm && node->order_unknown && !is_used_evenly(slurm, node->n_gpus))
        poll.failure = "without a gres.conf, it cannot be told which of its GPUs Slurm's jobs have";
    AUTO(arena) arena = arena_new();
    struct other_holders *others = arena_alloc(arena, node->n_gpus * sizeof(*others));
    kubernetes_source_add_pods(alloc, node, arena, others);
    other_holders_add_claims(arena, node, grants_of_node(&alloc->grants, node->name), others);
    slurm_join(node, slurm, &poll, others);
    node->facts.allocation.any_partition = !slurm && node->allocation.doubt;
    /* While the controller is down, its last answer says whether the agent is missed, and what
     * features the node has. */
    const struct slurm_node *last = slurm || !alloc->slurm_answer
                                        ? slurm
                                        : slurm_snapshot_node(alloc->slurm_answer, node->name);
    node->facts.allocation.powered_down = last && last->powered_down;
    if (last)
        node->allocation.labels = last->features.labels;
    if (!slurm)
        return;
    node->allocation.source_data = slurm;
    node->allocation.partitions = slurm->partitions;
    node->facts.allocation.scheduled = true;
    note_obstacles(alloc->slurm, slurm, &node->facts.allocation);
}

static mono_ns polled_at(const struct slurm_snapshot *poll)
{
    return poll && !poll->failure ? poll->polled_at : ALLOC_ALWAYS_CURRENT;
}

static mono_ns known_at(const struct alloc *alloc, const struct node *node)
{
    return node ? polled_at(slurm_source_poll(node))
                : earliest(polled_at(alloc->slurm), polled_at(alloc->slurm_before));
}

/* A job that is not listed may have been queued then. A SLUID is never judged. */
static enum alloc_job_state job_state(const struct node *node, const Pb__Process *process)
{
    const struct slurm_snapshot *snapshot = slurm_source_poll(node);
    uint64_t id;
    if (!text_to_u64(process->job, 10, &id))
        return process->job ? ALLOC_JOB_UNKNOWN : ALLOC_JOB_NONE;
    const struct slurm_job *job = slurm_snapshot_job(snapshot, id);
    if (job)
        return job->ended ? ALLOC_JOB_ENDED : ALLOC_JOB_UNKNOWN;
    return ALLOC_JOB_ABSENT;
}

static bool find_run_time(const struct node *node, const struct holder *holder, mono_ns *out)
{
    uint64_t id;
    const struct slurm_job *job = text_to_u64(holder->raw_id, 10, &id)
                                      ? slurm_snapshot_job(node->allocation.alloc->slurm, id)
                                      : NULL;
    if (!job || !(job->ended || job->finishing) || hash_text(0, job->start) != holder->run_key)
        return false;
    *out = job->run_time;
    return true;
}

static void describe(const struct node *node, struct arena *arena, bool hide_names,
                     Pb__NodeReply *reply)
{
    const struct slurm_node *slurm = slurm_source_node(node);
    if (!slurm)
        return;
    Pb__SlurmNode *out = reply->slurm = PB_NEW(arena, slurm_node);
    out->state = strings_join(arena, slurm->state, "+");
    out->reason = hide_names ? NULL : (char *)slurm->reason; /* It can name a job and a user. */
    out->partitions = (char **)slurm->partitions.items;
    out->n_partitions = slurm->partitions.count;
    if (slurm->has_cpus)
        PB_SET(out, free_cpus, slurm->free_cpus);
    if (slurm->has_memory)
        PB_SET(out, free_memory_bytes, slurm->free_memory_bytes);
}

static bool view_for_drain(const struct node *node, struct drain_view *out)
{
    AUTO(arena) arena = arena_new();
    const struct slurm_node *slurm = slurm_source_node(node);
    if (!slurm)
        return false;
    *out = (struct drain_view){slurm_node_is_untouched(slurm), slurm_node_is_our_drain(slurm),
                               .present = node->n_gpus + node->inventory->n_ignored};
    struct slurm_gres_items configured;
    if (slurm_gres_items_parse(arena, slurm->gres, &configured))
        out->expected = slurm_gres_items_total(configured, GRES_GPU);
    return true;
}

static Pb__Finding *unknown_allocation(bool failed, struct arena *arena, const char *cause)
{
    Pb__Finding *finding = finding_new(arena, PB__SEVERITY__SEVERITY_ERROR,
                                       failed ? UNREACHABLE : "allocation-unknown",
                                       "allocation is unknown: %s", cause);
    finding->fix = failed ? "see that squeue and scontrol work for the aggregator's user"
                          : "compare `gpuroll node` with `scontrol -d show node`";
    return finding;
}

static void check_node(const struct alloc *alloc, const struct node *node, struct arena *arena,
                       Pb__ProblemsReply *out)
{
    if (node->allocation.doubt)
        PB_ADD(arena, out, findings,
               unknown_allocation(slurm_source_poll(node)->failure != NULL, arena,
                                  node->allocation.doubt));
    bool hidden = false;
    for (size_t i = 0; i < node->n_gpus; i++)
        hidden = hidden || node->gpus[i].facts.holder_hidden;
    if (hidden) {
        Pb__Finding *unseen = finding_new(
            arena, PB__SEVERITY__SEVERITY_WARNING, "slurm-jobs-hidden",
            "GPUs are held by jobs that are hidden from the aggregator, as with PrivateData=jobs");
        unseen->fix = "run the aggregator as Slurm's user, or as a Slurm operator";
        PB_ADD(arena, out, findings, unseen);
    }
    const struct slurm_node *slurm = slurm_source_node(node);
    if (slurm && slurm->features.left_out) {
        Pb__Finding *left_out = finding_new(arena, PB__SEVERITY__SEVERITY_WARNING,
                                            "feature-not-label", "%s", slurm->features.left_out);
        left_out->fix = "rename the feature, or silence this if nobody needs to select by it";
        PB_ADD(arena, out, findings, left_out);
    }
    if (node->drain.failure) {
        Pb__Finding *failed = finding_new(arena, PB__SEVERITY__SEVERITY_ERROR, "drain-failed", "%s",
                                          node->drain.failure);
        failed->fix = "do it by hand, and see that the aggregator's user is a Slurm administrator";
        PB_ADD(arena, out, findings, failed);
    }

    kubernetes_source_check_overlap(alloc, node, arena, out);

    bool named = claim_nodes_has(alloc, node);
    if (!(named && node->scheduler_listed) &&
        (named || !grants_of_node(&alloc->grants, node->name).count))
        return;
    Pb__Finding *finding = finding_new(
        arena, PB__SEVERITY__SEVERITY_ERROR, "claim-node-in-slurm", "%s",
        named
            ? "it is in claim_nodes, but Slurm has listed it too, so no claim is granted or renewed there"
            : "it has claims, which are not renewed, because it is Slurm's and jobs may start on their GPUs");
    finding->fix =
        named
            ? "remove the node from claim_nodes; or remove it from Slurm, and run `gpuroll forget NODE`"
            : "release the claims that `gpuroll claims -w NODE` lists, or drain the node until they run out";
    PB_ADD(arena, out, findings, finding);
}

static void check_unreported(const struct alloc *alloc, const struct hostlist *wanted,
                             struct arena *arena, Pb__ProblemsReply *out)
{
    const struct slurm_snapshot *snapshot = alloc->slurm;
    if (!snapshot)
        return;
    const struct node **matched = slurm_source_match_nodes(alloc, arena);
    for (size_t i = 0; i < snapshot->n_nodes; i++) {
        const struct slurm_node *node = &snapshot->nodes[i];
        if (matched[i] || !text_has_words(node->gres, GRES_GPU) || node->powered_down ||
            strings_contain(node->state, "future") ||
            (wanted && !hostlist_contains(wanted, node->name)))
            continue;
        Pb__Finding *finding =
            finding_new(arena, PB__SEVERITY__SEVERITY_WARNING, "node-without-agent",
                        "Slurm has GPUs there, but no agent reports them");
        finding->nodes = (char *)node->name;
        finding->fix = "start gpuroll-agent there, with Slurm's name for the node";
        PB_ADD(arena, out, findings, finding);
    }
}

/* A failed poll is reported by itself only if no node's finding says so already. */
static void check_self(const struct alloc *alloc, struct arena *arena, Pb__ProblemsReply *out)
{
    if (!alloc->slurm || !alloc->slurm->failure)
        return;
    for (size_t i = 0; i < out->n_findings; i++)
        if (text_equal(out->findings[i]->code, UNREACHABLE))
            return;
    PB_ADD(arena, out, findings, unknown_allocation(true, arena, alloc->slurm->failure));
}

const struct alloc_source slurm_source = {
    .covers = covers,
    .apply = apply,
    .claim_refusal = "Slurm is the only authority on these nodes; ask it with srun or sbatch",
    .pool = POOL_SLURM,
    .known_at = known_at,
    .job_state = job_state,
    .find_run_time = find_run_time,
    .find_obstacle = find_obstacle,
    .jobs_end_by = jobs_end_by,
    .describe = describe,
    .view_for_drain = view_for_drain,
    .check_node = check_node,
    .check_unreported = check_unreported,
    .check_self = check_self,
};
