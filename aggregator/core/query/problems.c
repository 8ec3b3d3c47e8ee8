/* `problems`: what is wrong on each node, with like findings folded together. */
#include "core/query/problems.h"

#include "core/alloc/alloc.h"
#include "core/findings/store.h"
#include "core/query/finding_groups.h"
#include "core/query/handlers.h"
#include "core/query/past.h"

/* These name no node. */
static void add_own_problems(const struct query *query, Pb__ProblemsReply *reply)
{
    struct arena *arena = query->arena;
    findings_check_store(query->claims, arena, reply);
    if (cluster_policy(query->cluster)->backlog) {
        Pb__Finding *finding = finding_new(
            arena, PB__SEVERITY__SEVERITY_WARNING, "aggregator-behind",
            "the aggregator cannot take in every report and keeps each node's newest, so data is older and nodes may turn stale");
        finding->fix = "lengthen the agents' interval, or give the aggregator more CPU time";
        PB_ADD(arena, reply, findings, finding);
    }
    past_add_problems(query->past, arena, reply);
    alloc_check_sources(query->alloc, arena, reply);
}

/* Returns how many nodes lack an agent, with those for which that is silenced. */
static size_t add_unreported(const struct query *query, const struct hostlist *wanted,
                             struct finding_groups *groups)
{
    Pb__ProblemsReply unreported = PB__PROBLEMS_REPLY__INIT;
    alloc_check_unreported(query->alloc, wanted, query->arena, &unreported);
    size_t count = unreported.n_findings;
    silences_apply(query->arena, cluster_silences(query->cluster), &unreported);
    for (size_t i = 0; i < unreported.n_findings; i++)
        finding_groups_add(groups, unreported.findings[i]);
    return count;
}

Pb__ProblemsReply *problems_of_no_node(const struct query *query, size_t *n_nodes)
{
    struct finding_groups groups = {
        .context = {query->cluster, query->alloc, query->arena, .now = query->now}};
    *n_nodes = add_unreported(query, NULL, &groups);
    Pb__ProblemsReply *reply = PB_NEW(query->arena, problems_reply);
    finding_groups_finish(&groups, reply);
    add_own_problems(query, reply);
    return reply;
}

/* Then nobody can say which partitions there are. */
static bool has_failing_source(const struct query *query)
{
    Pb__ProblemsReply found = PB__PROBLEMS_REPLY__INIT;
    alloc_check_sources(query->alloc, query->arena, &found);
    return found.n_findings > 0;
}

Pb__ProblemsReply *answer_problems(const struct query *query, const Pb__ProblemsRequest *request)
{
    struct filter filter;
    if (!query_filter(query,
                      &(Pb__Filter){.nodes = request->nodes,
                                    .labels = request->labels,
                                    .partitions = request->partitions},
                      &filter))
        return NULL;

    struct finding_groups groups = {.context = query_context(query)};
    struct node_list nodes = cluster_nodes(query->cluster);
    bool any = !request->nodes && !request->labels && !request->partitions;
    for (size_t n = 0; n < nodes.count; n++) {
        if (!filter_takes_listed(&filter, nodes, n))
            continue;
        any = true;
        finding_groups_add_node(&groups, nodes, n);
    }
    if (!request->partitions && !request->labels && add_unreported(query, filter.nodes, &groups))
        any = true;

    Pb__ProblemsReply *reply = PB_NEW(query->arena, problems_reply);
    finding_groups_finish(&groups, reply);
    reply->silences = (uint32_t)cluster_silences(query->cluster)->count;
    reply->has_silences = reply->silences > 0;
    if (any || (request->partitions && has_failing_source(query))) {
        add_own_problems(query, reply);
        return reply;
    }
    if (request->labels)
        query_fail_no_labelled_node(query, request->labels);
    else if (request->partitions)
        error_set(query->err, ERR_ABSENT, "no such node is known in the partition '%.200s'",
                  request->partitions);
    else
        error_set(query->err, ERR_ABSENT, "no node '%.200s' is known", request->nodes);
    return NULL;
}
