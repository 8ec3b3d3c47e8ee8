#include "core/query/finding_groups.h"

#include "base/text.h"
#include "core/cluster/hash.h"
#include "core/findings/jobs.h"
#include "core/findings/node.h"
#include "gres_pb/results.h"

struct finding_group {
    Pb__Finding *finding; /* With the shortest duration so far. */
    struct strings nodes;
};

/* The groups that one node is in. */
struct membership {
    struct finding_group **groups;
    size_t count;
    size_t n_timed;  /* Those that have a duration. */
    bool about_jobs; /* Then the stream's text may lack names, or have older measurements. */
};

static void add_member(struct arena *arena, struct finding_group *group, const char *node,
                       uint64_t duration_ms)
{
    if (!group->nodes.count || !text_equal(group->nodes.items[group->nodes.count - 1], node))
        strings_add(arena, &group->nodes, node);
    if (duration_ms < group->finding->duration_ms)
        group->finding->duration_ms = duration_ms;
}

static struct finding_group *add_finding(struct finding_groups *groups, Pb__Finding *finding)
{
    struct arena *arena = groups->context.arena;
    uint64_t hash = hash_finding(0, finding);
    struct finding_group *group = hash_map_get(&groups->by_finding, hash);
    if (!group) {
        group = ARENA_NEW(arena, struct finding_group);
        group->finding = finding;
        hash_map_put(arena, &groups->by_finding, hash, group);
        ARENA_APPEND(arena, groups->items, groups->count, group);
    }
    add_member(arena, group, finding->nodes, finding->duration_ms);
    return group;
}

void finding_groups_add(struct finding_groups *groups, Pb__Finding *finding)
{
    add_finding(groups, finding);
}

static struct membership add_afresh(struct finding_groups *groups, const struct node *node)
{
    const Pb__ProblemsReply *found = findings_of_node(groups->context, node);
    struct membership in = {0};
    for (size_t i = 0; i < found->n_findings; i++) {
        ARENA_APPEND(groups->context.arena, in.groups, in.count,
                     add_finding(groups, found->findings[i]));
        in.n_timed += found->findings[i]->has_duration_ms;
        in.about_jobs = in.about_jobs || findings_are_about_jobs(found->findings[i]->code);
    }
    return in;
}

/* When a node's only finding with a duration began, or INT64_MIN if that is not plain. */
static mono_ns find_start(const struct node_summary *node)
{
    if (node->published_stale)
        return node->sampled_at;
    mono_ns since = INT64_MIN;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++)
        if (gpu->facts.condition && gpu->condition_since > since)
            since = gpu->condition_since;
    return since;
}

/* Returns false, having done nothing, if the node's own findings are needed. */
static bool add_like(struct finding_groups *groups, const struct membership *in,
                     struct node_list nodes, size_t position)
{
    mono_ns now = groups->context.now,
            since = in->n_timed ? find_start(&nodes.summaries[position]) : now;
    if (in->about_jobs || in->n_timed > 1 || since == INT64_MIN)
        return false;
    for (size_t i = 0; i < in->count; i++)
        add_member(groups->context.arena, in->groups[i], node_list_name(nodes, position),
                   (uint64_t)((now - since) / MILLISECOND));
    return true;
}

void finding_groups_add_node(struct finding_groups *groups, struct node_list nodes, size_t position)
{
    struct read_context context = groups->context;
    const struct node_summary *summary = &nodes.summaries[position];
    const struct node *node = nodes.items[position];
    if (node_summary_is_unpublished(summary, cluster_policy(context.cluster), context.now)) {
        add_afresh(groups, node);
        return;
    }
    if (!summary->published_findings)
        return;

    uint64_t hash = summary->published_findings;
    const struct membership *like = hash_map_get(&groups->by_published, hash);
    if (like && add_like(groups, like, nodes, position))
        return;
    struct membership in = add_afresh(groups, node);
    if (!like)
        hash_map_put(context.arena, &groups->by_published, hash,
                     arena_copy(context.arena, &in, sizeof(in)));
}

void finding_groups_finish(struct finding_groups *groups, Pb__ProblemsReply *out)
{
    struct arena *arena = groups->context.arena;
    for (size_t i = 0; i < groups->count; i++) {
        groups->items[i]->finding->nodes = hostlist_fold_sorted(arena, groups->items[i]->nodes);
        PB_ADD(arena, out, findings, groups->items[i]->finding);
    }
    findings_sort(out->findings, out->n_findings);
}
