/* The queries about the merge: `gres`, its results, and `hardware`, its inputs. */
#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/cluster/hash.h"
#include "core/placement/filter.h"
#include "core/query/handlers.h"
#include "gres_pb/results.h"

#define NODES_PER_PAGE 100

/* Nodes with the same records. */
struct like_nodes {
    const struct node *first;
    struct strings names;
};

static int compare_groups(const void *a, const void *b)
{
    return text_compare((*(Pb__GresGroup *const *)a)->nodes, (*(Pb__GresGroup *const *)b)->nodes);
}

static int compare_totals(const void *left, const void *right)
{
    const Pb__Record *a = *(Pb__Record *const *)left, *b = *(Pb__Record *const *)right;
    int order = text_compare(a->name, b->name);
    return order ? order : text_compare(a->type, b->type);
}

static void add_to_total(struct arena *arena, Pb__GresReply *reply, const Pb__Record *record,
                         size_t n_nodes)
{
    Pb__Record *total = NULL;
    for (size_t i = 0; i < reply->n_totals && !total; i++)
        if (compare_totals(&reply->totals[i], &record) == 0)
            total = reply->totals[i];
    if (!total) {
        total = PB_NEW(arena, record);
        total->name = record->name;
        total->type = record->type;
        PB_ADD(arena, reply, totals, total);
    }
    uint64_t added;
    bool fits = !__builtin_mul_overflow(record->count, n_nodes, &added) &&
                added <= INT64_MAX - total->count;
    PB_SET(total, count, fits ? total->count + added : INT64_MAX);
}

static void add_group(struct arena *arena, Pb__GresReply *reply, const struct node *first,
                      struct strings names)
{
    Pb__GresGroup *group = PB_NEW(arena, gres_group);
    group->nodes = hostlist_fold_sorted(arena, names);
    PB_COPY(group, first->inventory, simulated);
    GRES_EACH (record, first->records) {
        if (!record->count)
            continue;
        PB_ADD(arena, group, records, gres_record_to_message(arena, record));
        add_to_total(arena, reply, group->records[group->n_records - 1], names.count);
    }
    if (group->n_records)
        PB_ADD(arena, reply, groups, group);
}

Pb__GresReply *answer_gres(const struct query *query, const Pb__GresRequest *request)
{
    struct arena *arena = query->arena;
    struct filter filter;
    if (!query_filter(query, &(Pb__Filter){.nodes = request->nodes, .labels = request->labels},
                      &filter))
        return NULL;

    Pb__GresReply *reply = PB_NEW(arena, gres_reply);
    struct node_list nodes = cluster_nodes(query->cluster);
    struct hash_map by_records = {0};
    struct like_nodes **groups = NULL;
    size_t n_groups = 0;
    PB_SET(reply, nodes_stale, 0);
    for (size_t n = 0; n < nodes.count; n++) {
        if (!filter_takes_listed(&filter, nodes, n))
            continue;
        const struct node_summary *summary = &nodes.summaries[n];
        bool stale = node_summary_is_stale(summary, cluster_policy(query->cluster), query->now);
        reply->nodes_stale += stale;
        if (!stale && node_summary_age_ms(summary, query->now) >= reply->age_ms)
            PB_SET(reply, age_ms, node_summary_age_ms(summary, query->now));

        uint64_t hash = hash_number(nodes.items[n]->records_hash, summary->simulated);
        struct like_nodes *group = hash_map_get(&by_records, hash);
        if (!group) {
            group = ARENA_NEW(arena, struct like_nodes);
            group->first = nodes.items[n];
            hash_map_put(arena, &by_records, hash, group);
            ARENA_APPEND(arena, groups, n_groups, group);
        }
        strings_add(arena, &group->names, node_list_name(nodes, n));
    }
    for (size_t i = 0; i < n_groups; i++)
        add_group(arena, reply, groups[i]->first, groups[i]->names);
    sort(reply->groups, reply->n_groups, sizeof(*reply->groups), compare_groups);
    sort(reply->totals, reply->n_totals, sizeof(*reply->totals), compare_totals);
    return reply;
}

static Pb__NodeHardware *describe_hardware(const struct query *query, const struct node *node)
{
    Pb__NodeHardware *out = PB_NEW(query->arena, node_hardware);
    out->inventory = (Pb__Inventory *)node->inventory;
    out->conditions = node_conditions(node, query->arena);
    out->n_conditions = node->n_gpus;
    out->controller_gres = node->controller_gres;

    struct node_status status = query_node_status(query, node);
    for (size_t i = 0; i < node->n_gpus; i++)
        if (node->gpus[i].facts.condition == PB__REASON__REASON_PAUSED ||
            node->gpus[i].facts.condition == PB__REASON__REASON_STARTING ||
            node->gpus[i].facts.condition == PB__REASON__REASON_HUNG)
            PB_SET(out, doubt, node->gpus[i].facts.condition);
    if (status.stale || status.rival)
        PB_SET(out, doubt, status.stale ? PB__REASON__REASON_STALE : PB__REASON__REASON_NAME_CLASH);
    return out;
}

Pb__HardwareReply *answer_hardware(const struct query *query, const Pb__HardwareRequest *request)
{
    struct filter filter;
    if (!query_filter(query, &(Pb__Filter){.nodes = request->nodes, .labels = request->labels},
                      &filter))
        return NULL;

    Pb__HardwareReply *reply = PB_NEW(query->arena, hardware_reply);
    if (!request->page_token) {
        reply->gres_conf = cluster_policy(query->cluster)->gres_files;
        reply->slurm_conf = cluster_policy(query->cluster)->scheduler_files;
        reply->slurm_version = alloc_scheduler_version(query->alloc, query->arena);
    }
    struct node_list nodes = cluster_nodes(query->cluster);
    for (size_t n = node_list_after(nodes, request->page_token); n < nodes.count; n++) {
        if (reply->n_nodes == NODES_PER_PAGE) {
            reply->next_page_token = nodes.items[n - 1]->name;
            break;
        }
        if (filter_takes_listed(&filter, nodes, n))
            PB_ADD(query->arena, reply, nodes, describe_hardware(query, nodes.items[n]));
    }
    return reply;
}
