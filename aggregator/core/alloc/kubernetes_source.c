#include "core/alloc/kubernetes_source.h"

#include "base/text.h"
#include "core/alloc/claim_nodes.h"
#include "core/alloc/kubernetes_join.h"

#define UNREACHABLE "kubernetes-unreachable"
#define TIME_TO_EXIT (2 * SECOND) /* A pod's processes may be seen this long after its end. */

static const struct kube_host *find_host(const struct alloc *alloc, const struct node *node)
{
    const struct kube_host *host = kube_cache_host(alloc->kubernetes, node->name);
    return host || !node->aliased ? host
                                  : kube_cache_host(alloc->kubernetes, node->inventory->node);
}

static const struct kube_host *host_of(const struct node *node)
{
    return find_host(node->allocation.alloc, node);
}

void kubernetes_source_take_change(struct alloc *alloc, const struct kube_change *change)
{
    if (change->type == KUBE_START) {
        alloc->kubernetes = xcalloc(1, sizeof(*alloc->kubernetes));
        cluster_update_all(alloc->cluster);
        return;
    }
    AUTO(arena) arena = arena_new();
    struct strings touched = {0};
    bool was_known = !kube_cache_failure(alloc->kubernetes);
    kube_cache_apply(alloc->kubernetes, change, arena, &touched);
    bool known = !kube_cache_failure(alloc->kubernetes);
    /* Some findings wait for time to pass, so each node also has a turn in each interval. */
    bool for_all = change->type == KUBE_FAILED || (change->type == KUBE_CURRENT && !was_known);
    bool rule_changed = change->kind == KUBE_TAINT_RULE && touched.count;
    if (for_all || rule_changed || (change->type == KUBE_CURRENT && change->kind == KUBE_POD)) {
        struct kubernetes_round *round = &alloc->kubernetes_round;
        *round = (struct kubernetes_round){true, .for_all = for_all || round->for_all};
    }

    for (size_t i = 0; i < touched.count; i++) {
        struct node *node = cluster_find(alloc->cluster, touched.items[i]);
        if (node && known)
            cluster_update_urgently(alloc->cluster, node->name);
        else if (node && (change->kind != KUBE_POD || change->type != KUBE_PUT))
            cluster_update_node(alloc->cluster, node);
    }
}

struct node *kubernetes_source_next_outdated(struct alloc *alloc)
{
    struct kubernetes_round *round = &alloc->kubernetes_round;
    if (!round->due)
        return NULL;
    for (struct node_list nodes = cluster_nodes(alloc->cluster); round->next < nodes.count;) {
        node_list_prefetch_allocation(nodes, round->next);
        struct node *node = nodes.items[round->next++];
        if (round->for_all || node->allocation.source == &kubernetes_source)
            return node;
    }
    *round = (struct kubernetes_round){0};
    return NULL;
}

bool kubernetes_source_has_gpus(const struct alloc *alloc, const struct node *node)
{
    return kube_host_has_gpus(find_host(alloc, node));
}

static bool has_device_plugin(const struct node *node)
{
    const Pb__KubeletCheckpoint *checkpoint = node->inventory->checkpoint;
    return checkpoint && (checkpoint->failure || checkpoint->n_entries || checkpoint->n_resources);
}

bool kubernetes_source_is_undecided(const struct alloc *alloc, const struct node *node)
{
    const struct kube_cache *cache = alloc->kubernetes;
    return cache && !kube_cache_knows_nodes(cache) &&
           (kube_cache_is_pending(cache) || has_device_plugin(node));
}

bool kubernetes_source_may_list(const struct alloc *alloc, const struct node *node)
{
    return kube_host_node(find_host(alloc, node)) || kubernetes_source_is_undecided(alloc, node);
}

/* A node that Kubernetes does not list may only have another name there, so only claim_nodes
 * exempts a node. Slurm's source comes first, and has taken its own. */
static bool covers(const struct alloc *alloc, const struct node *node)
{
    return alloc->kubernetes &&
           (!claim_nodes_has(alloc, node) || kubernetes_source_has_gpus(alloc, node));
}

static const char *find_unschedulable_reason(const struct kube_node *listed)
{
    return listed->cordoned ? "cordoned" : !listed->ready ? "not_ready" : NULL;
}

static struct job_obstacle find_obstacle(const struct node *node, const struct job_needs *needs,
                                         mono_ns start, bool emptied)
{
    (void)start;
    (void)emptied;
    const char *reason = node->facts.allocation.unschedulable_reason;
    if (needs->reservation)
        return (struct job_obstacle){OBSTACLE_OUTSIDE_RESERVATION, "outside_reservation",
                                     .reason = PB__REASON__REASON_RESTRICTED};
    return reason ? (struct job_obstacle){OBSTACLE_OUT_OF_SERVICE, reason,
                                          .reason = PB__REASON__REASON_DRAINED}
                  : (struct job_obstacle){.kind = OBSTACLE_NONE};
}

static mono_ns jobs_end_by(const struct node *node)
{
    (void)node;
    return ALLOC_NEVER;
}

static void set_shares(const struct node *node, struct gpu *gpu, uint64_t shares)
{
    /* The time that holders have had so far is counted by the old worth of a share. */
    if (shares != gpu->facts.shares)
        gpu_set_holders(gpu, NULL, 0, node, node->holder_sink);
    gpu->facts.share_kind =
        shares ? PB__SHARE_KIND__SHARE_KIND_SHARD : PB__SHARE_KIND__SHARE_KIND_UNSPECIFIED;
    gpu->facts.shares = shares;
}

static void apply_slot(struct gpu *gpu, const struct kube_slot *slot, bool node_is_tainted)
{
    struct gpu_facts *facts = &gpu->facts;
    facts->shares_used = slot->shares_used;
    facts->one_sharing = false;
    facts->held_whole = slot->whole;
    facts->withheld = !slot->advertised                  ? PB__REASON__REASON_UNADVERTISED
                      : slot->tainted || node_is_tainted ? PB__REASON__REASON_TAINTED
                                                         : PB__REASON__REASON_UNSPECIFIED;
}

static void apply(const struct alloc *alloc, struct node *node)
{
    AUTO(arena) arena = arena_new();
    const struct kube_host *host = find_host(alloc, node);
    const struct kube_node *listed = kube_host_node(host);
    struct kube_join join = kubernetes_join(arena, alloc->kubernetes, host, node);
    struct other_holders *claims = arena_alloc(arena, node->n_gpus * sizeof(*claims));
    other_holders_add_claims(arena, node, grants_of_node(&alloc->grants, node->name), claims);
    /* Holders are hidden meanwhile, but kept, so that a failure does not end them. Nor does the
     * deletion of their Node, which the kubelet may register again. */
    bool keep_holders = join.blind && (listed || (host && host->of[KUBE_POD]) ||
                                       kube_cache_failure(alloc->kubernetes));

    for (size_t g = 0; g < node->n_gpus; g++) {
        struct gpu *gpu = &node->gpus[g];
        struct kube_slot *slot = &join.slots[g];
        gpu->facts.allocation_unknown = slot->unknown || claims[g].unknown;
        set_shares(node, gpu, keep_holders ? gpu->facts.shares : slot->shares);
        if (keep_holders)
            continue;
        for (size_t i = 0; i < claims[g].count; i++)
            ARENA_APPEND(arena, slot->holders, slot->n_holders, claims[g].items[i]);
        slot->whole = slot->whole || claims[g].count;
        apply_slot(gpu, slot, listed && listed->taint);
        gpu_set_holders(gpu, slot->holders, slot->n_holders, node, node->holder_sink);
    }
    node->allocation.doubt = join.doubt ? text_clean(xstrdup(join.doubt)) : NULL;
    if (!listed)
        return;
    node->allocation.labels = listed->labels;
    node->facts.allocation.scheduled = true;
    if (!kube_cache_failure(alloc->kubernetes))
        node->facts.allocation.unschedulable_reason = find_unschedulable_reason(listed);
}

void kubernetes_source_add_pods(const struct alloc *alloc, const struct node *node,
                                struct arena *arena, struct other_holders *others)
{
    const struct kube_host *host = find_host(alloc, node);
    if (!kube_host_has_gpus(host) &&
        !(kubernetes_source_is_undecided(alloc, node) && has_device_plugin(node)))
        return;
    struct kube_join join = kubernetes_join(arena, alloc->kubernetes, host, node);
    for (size_t g = 0; g < node->n_gpus; g++) {
        const struct gpu *gpu = &node->gpus[g];
        const struct holder *holders = join.blind ? gpu->holders : join.slots[g].holders;
        size_t count = join.blind ? gpu->n_holders : join.slots[g].n_holders;
        others[g].unknown |= join.slots[g].unknown;
        for (size_t i = 0; i < count; i++) {
            struct holder holder = holders[i];
            holder.shares = 0;
            if (holder.source->is_pod)
                ARENA_APPEND(arena, others[g].items, others[g].count, holder);
        }
    }
}

static mono_ns known_at(const struct alloc *alloc, const struct node *node)
{
    (void)node;
    return alloc->kubernetes && !kube_cache_failure(alloc->kubernetes)
               ? kube_cache_current_at(alloc->kubernetes)
               : ALLOC_ALWAYS_CURRENT;
}

static bool is_in_checkpoint(const struct node *node, const char *uid)
{
    const Pb__KubeletCheckpoint *checkpoint = node->inventory->checkpoint;
    for (size_t i = 0; checkpoint && i < checkpoint->n_entries; i++)
        if (text_equal(checkpoint->entries[i]->pod_uid, uid))
            return true;
    return false;
}

/* Pods that ask for no GPU are not kept, so only one that once had a GPU is known to be gone. */
static enum alloc_job_state job_state(const struct node *node, const Pb__Process *process)
{
    const struct kube_host *host = host_of(node);
    const struct kube_ended *ended = kube_host_ended(host, process->pod_uid);
    if (!process->pod_uid || kube_host_pod(host, process->pod_uid))
        return ALLOC_JOB_NONE;
    if (ended)
        return node->sampled_at - ended->at > TIME_TO_EXIT ? ALLOC_JOB_ENDED : ALLOC_JOB_UNKNOWN;
    return is_in_checkpoint(node, process->pod_uid) ? ALLOC_JOB_ABSENT : ALLOC_JOB_NONE;
}

const char *kubernetes_source_name_pod(const struct node *node, const char *uid)
{
    const struct kube_host *host = host_of(node);
    const struct kube_pod *pod = kube_host_pod(host, uid);
    const struct kube_ended *ended = pod ? NULL : kube_host_ended(host, uid);
    return pod ? pod->job : ended ? ended->object->pod.job : NULL;
}

static bool find_run_time(const struct node *node, const struct holder *holder, mono_ns *out)
{
    const struct kube_ended *ended = kube_host_ended(host_of(node), holder->alt_id);
    if (!ended || !ended->watched || ended->at < holder->started_at)
        return false;
    *out = ended->at - holder->started_at;
    return true;
}

static void describe(const struct node *node, struct arena *arena, bool hide_names,
                     Pb__NodeReply *reply)
{
    const struct kube_node *listed = kube_host_node(host_of(node));
    if (!listed || kube_cache_failure(node->allocation.alloc->kubernetes))
        return;
    Pb__KubernetesNode *out = reply->kubernetes = PB_NEW(arena, kubernetes_node);
    out->state = arena_concat(arena, listed->ready ? "ready" : "not_ready",
                              listed->cordoned ? "+cordoned" : "", "");
    out->reason = (char *)listed->our_cordon;
    out->taint = listed->taint && hide_names ? "hidden" : (char *)listed->taint;
}

static bool view_for_drain(const struct node *node, struct drain_view *out)
{
    const struct kube_node *listed = kube_host_node(host_of(node));
    if (!listed || kube_cache_failure(node->allocation.alloc->kubernetes))
        return false;
    *out = (struct drain_view){.untouched = !listed->cordoned, .ours = listed->our_cordon != NULL};
    for (size_t i = 0; i < node->n_gpus; i++)
        out->present += node->gpus[i].facts.configured;
    out->expected = out->present + node->n_missing;
    return true;
}

static void add_finding(struct arena *arena, Pb__ProblemsReply *out, Pb__Finding *finding,
                        const char *fix)
{
    finding->fix = (char *)fix;
    PB_ADD(arena, out, findings, finding);
}

static void add_doubt(const struct alloc *alloc, const struct kube_host *host, const char *doubt,
                      struct arena *arena, Pb__ProblemsReply *out)
{
    bool failed = kube_cache_failure(alloc->kubernetes) != NULL;
    add_finding(
        arena, out,
        finding_new(arena, PB__SEVERITY__SEVERITY_ERROR,
                    failed ? UNREACHABLE : "allocation-unknown", "allocation is unknown: %s",
                    doubt),
        failed
            ? "see that the aggregator can reach the API server, and may list and watch nodes, pods, resourceslices, resourceclaims and devicetaintrules"
        : kube_host_node(host)
            ? "compare `gpuroll node` with `kubectl describe node`, and see that the agent can read the kubelet's checkpoint"
            : "start the agent with Kubernetes's name for the node, or add the node to claim_nodes");
}

/* A GPU that has a condition has a finding of its own. */
static void check_advertised(const struct node *node, struct arena *arena, Pb__ProblemsReply *out)
{
    size_t present = 0, advertised = 0;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        bool left_out = gpu->facts.withheld == PB__REASON__REASON_UNADVERTISED;
        if (gpu->facts.condition || (left_out && gpu->device->integrated))
            continue;
        present++;
        advertised += !left_out;
    }
    if (advertised < present)
        add_finding(arena, out,
                    finding_new(arena, PB__SEVERITY__SEVERITY_WARNING, "gpus-unadvertised",
                                "Kubernetes advertises %zu of its %zu working GPUs", advertised,
                                present),
                    "see the log of the device plug-in or DRA driver there, and restart it");
}

static void check_claims(const struct alloc *alloc, const struct node *node, struct arena *arena,
                         Pb__ProblemsReply *out)
{
    bool named = claim_nodes_has(alloc, node);
    if (!named && !grants_of_node(&alloc->grants, node->name).count)
        return;
    add_finding(
        arena, out,
        finding_new(
            arena, PB__SEVERITY__SEVERITY_ERROR, "claim-node-in-kubernetes", "%s",
            named
                ? "it is in claim_nodes, but Kubernetes hands out its GPUs, so no claim is granted or renewed there"
                : "it has claims, which are not renewed, because it is Kubernetes's and pods may start on their GPUs"),
        named
            ? "remove the node from claim_nodes, or stop the device plug-in or DRA driver there"
            : "release the claims that `gpuroll claims -w NODE` lists, or cordon the node until they run out");
}

static void check_node(const struct alloc *alloc, const struct node *node, struct arena *arena,
                       Pb__ProblemsReply *out)
{
    if (node->allocation.doubt)
        add_doubt(alloc, host_of(node), node->allocation.doubt, arena, out);
    else
        check_advertised(node, arena, out);
    if (node->drain.failure)
        add_finding(arena, out,
                    finding_new(arena, PB__SEVERITY__SEVERITY_ERROR, "drain-failed", "%s",
                                node->drain.failure),
                    "do it by hand, and see that the aggregator may patch nodes");
    check_claims(alloc, node, arena, out);
}

void kubernetes_source_check_overlap(const struct alloc *alloc, const struct node *node,
                                     struct arena *arena, Pb__ProblemsReply *out)
{
    if (kubernetes_source_has_gpus(alloc, node))
        add_finding(
            arena, out,
            finding_new(
                arena, PB__SEVERITY__SEVERITY_ERROR, "node-in-two-schedulers",
                "both Slurm and Kubernetes hand out its GPUs, so a job and a pod may get the same one"),
            "remove the node from Slurm, or stop the device plug-in or DRA driver there");
}

static void check_unreported(const struct alloc *alloc, const struct hostlist *wanted,
                             struct arena *arena, Pb__ProblemsReply *out)
{
    if (!alloc->kubernetes || kube_cache_failure(alloc->kubernetes))
        return;
    struct error err;
    for (const struct kube_host *host = alloc->kubernetes->hosts; host; host = host->hh.next) {
        if (cluster_find(alloc->cluster, host->name) || !kube_host_node(host) ||
            !kube_host_has_gpus(host) || !node_name_check(host->name, &err) ||
            (wanted && !hostlist_contains(wanted, host->name)))
            continue;
        Pb__Finding *finding =
            finding_new(arena, PB__SEVERITY__SEVERITY_WARNING, "node-without-agent",
                        "Kubernetes has GPUs there, but no agent reports them");
        finding->nodes = arena_strdup(arena, host->name);
        add_finding(arena, out, finding,
                    "start gpuroll-agent there, with Kubernetes's name for the node");
    }
}

static void check_self(const struct alloc *alloc, struct arena *arena, Pb__ProblemsReply *out)
{
    const struct kube_cache *cache = alloc->kubernetes;
    if (!cache)
        return;
    if (cache->states[KUBE_TAINT_RULE].forbidden && cache->entries[KUBE_SLICE])
        add_finding(
            arena, out,
            finding_new(
                arena, PB__SEVERITY__SEVERITY_WARNING, "taint-rules-forbidden",
                "the aggregator may not list DeviceTaintRules, so it cannot tell whether one keeps pods off a free GPU"),
            "let it list and watch devicetaintrules in resource.k8s.io");
    /* A failure is reported by itself only if no node's finding says so already. */
    const char *failure = kube_cache_failure(cache);
    for (size_t i = 0; failure && i < out->n_findings; i++)
        if (text_equal(out->findings[i]->code, UNREACHABLE))
            return;
    if (failure)
        add_doubt(alloc, NULL, arena_strdup(arena, failure), arena, out);
}

const struct alloc_source kubernetes_source = {
    .covers = covers,
    .apply = apply,
    .claim_refusal = "Kubernetes is the only authority on these nodes; ask it with a pod",
    .pool = POOL_KUBERNETES,
    .runs_pods = true,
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
