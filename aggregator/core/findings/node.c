#include "core/findings/node.h"

#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/findings/claims.h"
#include "core/findings/jobs.h"
#include "core/placement/availability.h"
#include "gres_pb/results.h"
#include "wire/decode.h"
#include "wire/device.h"

/* What to say of the GPUs that an agent reports in each condition. */
static const struct {
    Pb__Reason condition;
    Pb__Severity severity;
    const char *code, *what, *fix;
} conditions[] = {
    {PB__REASON__REASON_PAUSED, FINDING_WARNING, "agent-paused", "the agent is paused",
     "run `gpuroll-agent resume` on the node"},
    {PB__REASON__REASON_HUNG, FINDING_ERROR, "driver-hung",
     "the agent is alive, but the driver does not answer",
     "see the kernel log; the node may need a reboot"},
    {PB__REASON__REASON_LOST, FINDING_ERROR, "gpu-lost", "lost",
     "see the kernel log; if it was removed on purpose, run `gpuroll-agent clear` on the node"},
    {PB__REASON__REASON_FAULTY, FINDING_ERROR, "gpu-faulty", "hardware fault",
     "reset the GPU between `gpuroll-agent pause` and `resume`, or replace it; `gpuroll-agent clear` forgives the fault"},
    {PB__REASON__REASON_NO_DRIVER, FINDING_WARNING, "gpu-no-driver", "no driver that can run work",
     "load the vendor's driver, unless the GPU is meant for a virtual machine"},
    {PB__REASON__REASON_DISABLED, FINDING_WARNING, "gpu-excluded",
     "excluded in the driver's options", NULL},
    {PB__REASON__REASON_UNCONFIGURED, FINDING_WARNING, "gpu-undivided",
     "divided, but with no part to be seen",
     "create MIG instances or turn MIG off; see that the agent can use NVML or KFD"},
    {PB__REASON__REASON_STARTING, FINDING_WARNING, "driver-starting",
     "the driver is still starting", "wait; if it lasts for minutes, see the kernel log"},
    {PB__REASON__REASON_UNREADABLE, FINDING_ERROR, "gpu-unreadable", "its readings keep failing",
     "see the kernel log, and whether the vendor's own tool can read the GPU"},
    {PB__REASON__REASON_UNUSABLE, FINDING_ERROR, "gpu-unusable", "no program can compute on it",
     "see the kernel log and `gpuroll node NODE`"},
};

/* Adds copies of findings that were made elsewhere. */
static void add_copies(const struct finding_list *list, Pb__Finding *const *findings, size_t count)
{
    for (size_t i = 0; i < count; i++)
        finding_list_add(list, arena_copy(list->context.arena, findings[i], sizeof(*findings[i])),
                         findings[i]->fix);
}

static void add_packed(const struct finding_list *list, struct bytes packed)
{
    const Pb__ProblemsReply *found =
        packed.size ? message_reopen(list->context.arena, &pb__problems_reply__descriptor, packed)
                    : NULL;
    for (size_t i = 0; found && i < found->n_findings; i++)
        finding_list_add(list, found->findings[i], found->findings[i]->fix);
}

/* Why a GPU has its condition, and what to do about it. Either may be NULL. */
struct cause {
    const char *detail, *fix;
};

static struct cause find_cause(struct arena *arena, const Pb__GpuLoad *load)
{
    static const char upgrade[] = "upgrade the aggregator to the agent's version";
    if (!PB_KNOWN(reason, load->condition))
        return (struct cause){load->condition_detail
                                  ? load->condition_detail
                                  : arena_printf(arena,
                                                 "its condition, %d, is not known to this version",
                                                 (int)load->condition),
                              text_or(load->condition_fix, upgrade)};
    if (load->condition)
        return (struct cause){load->condition_detail, load->condition_fix};
    if (load->compute_mode == PB__COMPUTE_MODE__COMPUTE_MODE_PROHIBITED)
        return (struct cause){"its compute mode is prohibited",
                              "run `nvidia-smi -c DEFAULT` on the node"};
    return (struct cause){"its compute mode is not known to this version", upgrade};
}

static void add_once(struct arena *arena, struct strings *texts, const char *text)
{
    if (text && !strings_contain(*texts, text))
        strings_add(arena, texts, text);
}

static const char *name_gpus(struct arena *arena, const struct node *node, struct strings names)
{
    return names.count == node->n_gpus && names.count > 1
               ? "all GPUs"
               : arena_printf(arena, "GPU %s", strings_join(arena, names, ", "));
}

static void check_conditions(const struct finding_list *list, const Pb__Load *load)
{
    struct arena *arena = list->context.arena;
    const struct node *node = list->node;
    for (size_t c = 0; c < ARRAY_LEN(conditions); c++) {
        struct strings names = {0}, details = {0}, fixes = {0};
        mono_ns since = INT64_MIN;
        for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
            if (gpu->facts.condition != conditions[c].condition)
                continue;
            strings_add(arena, &names, device_name(arena, gpu->device));
            struct cause cause = find_cause(arena, load->gpus[gpu - node->gpus]);
            add_once(arena, &details, cause.detail);
            add_once(arena, &fixes, text_or(cause.fix, conditions[c].fix));
            since = gpu->condition_since > since ? gpu->condition_since : since;
        }
        if (!names.count)
            continue;

        Pb__Finding *finding =
            finding_new(arena, conditions[c].severity, conditions[c].code, "%s: %s%s%s",
                        name_gpus(arena, node, names), conditions[c].what,
                        details.count ? ": " : "", strings_join(arena, details, "; "));
        PB_SET(finding, duration_ms, (uint64_t)((list->context.now - since) / MILLISECOND));
        finding_list_add(list, finding, fixes.count ? strings_join(arena, fixes, "; ") : NULL);
    }
}

static void check_use(const struct finding_list *list, const struct node_status *status)
{
    struct arena *arena = list->context.arena;
    const struct node *node = list->node;
    mono_ns known_at = alloc_node_known_at(list->context.alloc, node);
    struct strings unexplained = {0}, unknown = {0};
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        struct availability state = availability_of(gpu, status);
        if (state.reason == PB__REASON__REASON_USE_UNKNOWN)
            strings_add(arena, &unknown, device_name(arena, gpu->device));
        /* Only a poll that began after the use did can show that nobody holds the GPU. */
        if (state.state == PB__STATE__STATE_OCCUPIED && gpu->facts.use.unexplained &&
            gpu->in_use_since < known_at)
            strings_add(arena, &unexplained, device_name(arena, gpu->device));
    }
    if (unexplained.count)
        finding_list_add(
            list,
            finding_new(arena, FINDING_WARNING, "gpu-use-unexplained",
                        "%s: in use, but no process that the agent can see explains it",
                        name_gpus(arena, node, unexplained)),
            "run the agent as root in the host's PID namespace; if no process has the GPU open, reset it");
    if (unknown.count)
        finding_list_add(
            list,
            finding_new(arena, FINDING_WARNING, "use-unknown",
                        "%s: use cannot be seen, since neither load nor processes can be read",
                        name_gpus(arena, node, unknown)),
            "run the agent as root in the host's PID namespace, with the vendor's library; or set allow_unknown_use = true in aggregator.conf");
}

static void check_merge(const struct finding_list *list)
{
    struct arena *arena = list->context.arena;
    const struct gres_work *merge = &list->node->merge;
    bool all_configured = true;
    for (size_t i = 0; i < list->node->n_gpus; i++)
        all_configured = all_configured && list->node->gpus[i].facts.configured;
    for (size_t i = 0; i < merge->n_notes; i++) {
        /* What could not be checked is a problem only where it may explain a GPU with no record. */
        if (merge->notes[i].level == GRES_UNCHECKED && all_configured)
            continue;
        Pb__Finding *finding = gres_note_to_finding(arena, &merge->notes[i]);
        finding_list_add(list, finding, finding->fix);
    }

    const struct gres_note *refused = cluster_policy(list->context.cluster)->refused;
    if (refused && !list->node->facts.standalone) {
        Pb__Finding *finding = gres_note_to_finding(arena, refused);
        finding->message = arena_printf(arena, "%s; the last files that parsed are still in use",
                                        finding->message);
        finding_list_add(list, finding, finding->fix);
    }
}

static void check_missing_cards(const struct finding_list *list)
{
    struct arena *arena = list->context.arena;
    struct strings names = {0};
    for (size_t i = 0; i < list->node->n_missing; i++)
        strings_add(arena, &names, list->node->missing[i]->pci);
    if (names.count)
        finding_list_add(
            list,
            finding_new(arena, FINDING_ERROR, "gpu-missing",
                        "GPU %s: missing; the node had it, and no longer reports it",
                        strings_join(arena, names, ", ")),
            "see the kernel log; if it was removed on purpose, run `gpuroll forget NODE`");
}

static int compare_names(const void *a, const void *b)
{
    return text_compare(*(const char *const *)a, *(const char *const *)b);
}

static void check_authority(const struct finding_list *list)
{
    struct arena *arena = list->context.arena;
    const struct node *node = list->node;
    if (node->facts.authority == AUTHORITY_MISSING && node->facts.allocation.claimable)
        finding_list_add(
            list,
            finding_new(
                arena, FINDING_ERROR, "authority-missing",
                "no aggregator with authority = true hears it, so its claims are unknown and none is granted"),
            "start the authority and see that the agent can reach it, or set authority = true on one aggregator");

    if (list->context.alloc->several_aggregators && node->inventory->aggregators <= 1)
        finding_list_add(list,
                         finding_new(arena, FINDING_WARNING, "no-failover",
                                     "its agent reports to this aggregator alone, so it takes no "
                                     "claims while another leads"),
                         "list all the aggregators in the agent's settings");

    const Pb__Authorities *heard = node->facts.lacks_authority && node->authorities_hash
                                       ? node_unpack_load(node, arena)->authorities
                                       : NULL;
    bool rivals = false;
    for (size_t i = 1; heard && i < heard->n_connected; i++)
        rivals |= heard->connected[i]->epoch != heard->connected[0]->epoch;
    if (!rivals)
        return;
    struct strings names = {0};
    for (size_t i = 0; i < heard->n_connected; i++)
        strings_add(arena, &names, text_or(heard->connected[i]->name, "unknown"));
    sort(names.items, names.count, sizeof(*names.items), compare_names);
    finding_list_add(
        list,
        finding_new(arena, FINDING_ERROR, "authority-doubled",
                    "%s each act as the authority, so none grants claims there or drains it",
                    strings_join(arena, names, " and ")),
        cluster_policy(list->context.cluster)->elected
            ? "give them all the same etcd and prefix, and remove authority = true from any other"
            : "remove authority = true from all but one, and send the others SIGHUP");
}

static void check_source(const struct finding_list *list)
{
    const struct alloc_source *source = list->node->allocation.source;
    Pb__ProblemsReply found = PB__PROBLEMS_REPLY__INIT;
    if (source->check_node)
        source->check_node(list->context.alloc, list->node, list->context.arena, &found);
    add_copies(list, found.findings, found.n_findings);
}

Pb__ProblemsReply *findings_with_silenced(struct read_context context, const struct node *node)
{
    struct arena *arena = context.arena;
    const struct finding_list *list =
        &(struct finding_list){context, node, PB_NEW(arena, problems_reply)};
    struct node_status status = read_context_status(context, node);

    if (status.stale && (node->facts.allocation.powered_down ||
                         node_is_delayed(node, cluster_policy(context.cluster), context.now)))
        return list->found;
    if (status.stale) {
        Pb__Finding *finding =
            finding_new(arena, FINDING_ERROR, "node-stale",
                        node->restored ? "missing: it has not reported since the aggregator started"
                                       : "stale: the agent has stopped reporting");
        PB_SET(finding, duration_ms, status.age_ms);
        finding_list_add(
            list, finding,
            "check the node and its gpuroll-agent; if it is retired, run `gpuroll forget NODE`");
        return list->found; /* Whatever else it last said may no longer hold. */
    }
    if (status.rival)
        finding_list_add(
            list,
            finding_new(arena, FINDING_ERROR, "name-clash",
                        "two agents report under this name: %s, which is shown, and %s",
                        node->sessions.items[0]->origin, status.rival->origin),
            "stop one, or give each machine its own name with --node");

    if (node->load_has_problems) {
        const Pb__Load *load = node_unpack_load(node, arena);
        check_conditions(list, load);
        add_copies(list, load->findings, load->n_findings);
    }
    add_packed(list, node->health.degraded);
    add_packed(list, node->health.odd);
    check_use(list, &status);
    check_missing_cards(list);
    check_merge(list);
    check_authority(list);
    check_source(list);
    findings_check_jobs(list);
    findings_check_claims(list);
    add_copies(list, node->inventory->findings, node->inventory->n_findings);
    return list->found;
}

Pb__ProblemsReply *findings_of_node(struct read_context context, const struct node *node)
{
    Pb__ProblemsReply *found = findings_with_silenced(context, node);
    silences_apply(context.arena, &node->health.silences, found);
    return found;
}
