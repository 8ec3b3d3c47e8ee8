/* The queries that list GPUs or nodes: `gpus`, `freq`, `node` and `labels`. */
#include "base/text.h"
#include "core/findings/node.h"
#include "core/query/handlers.h"
#include "core/stream/gpu_encode.h"
#include "gres_pb/clocks.h"
#include "gres_pb/results.h"
#include "wire/topology.h"

#define MAX_PAGE_GPUS 1000
#define PAGE_NODES 2000    /* The most whose GPUs a page reads, however few of those match. */
#define PAGE_LABELS 2000   /* Each node counts as one more. */
#define FULL_PAGE_GPUS 250 /* About 1.5 ms of the loop, for which other queries wait. */

Pb__GpusReply *answer_gpus(const struct query *query, const Pb__GpusRequest *request)
{
    struct filter filter;
    if (!query_filter(query, request->filter, &filter))
        return NULL;
    size_t page_gpus = query_page_size(
        request->page_size || request->lean ? request->page_size : FULL_PAGE_GPUS, MAX_PAGE_GPUS);

    Pb__GpusReply *reply = PB_NEW(query->arena, gpus_reply);
    struct node_list nodes = cluster_nodes(query->cluster);
    size_t read = 0;
    for (size_t n = node_list_after(nodes, request->page_token); n < nodes.count; n++) {
        const struct node *node = nodes.items[n];
        if (filter_names_holders(&filter))
            node_list_prefetch_holders(nodes, n);
        else if (!filter.nodes && !filter.labels)
            node_list_prefetch(nodes, n);
        if (!filter_takes_listed(&filter, nodes, n) ||
            !filter_may_take_holders(&filter, &nodes.summaries[n]))
            continue;
        if (reply->n_gpus >= page_gpus || read++ == PAGE_NODES) {
            reply->next_page_token = nodes.items[n - 1]->name;
            break;
        }
        struct gpu_encoder encoder = gpu_encoder_for(query_context(query), node);
        encoder.lean = request->lean;
        encoder.filter = &filter;
        filter_adjust_status(&filter, &encoder.status);
        for (size_t i = 0; i < node->n_gpus; i++) {
            if (filter_judge(&filter, &node->gpus[i], &encoder.status) == FILTER_MATCH)
                PB_ADD(query->arena, reply, gpus, gpu_encode(&encoder, i));
        }
    }
    return reply;
}

static void resolve_node(const struct query *query, const struct node *node,
                         const struct filter *filter, struct freq_spec spec, Pb__FreqReply *reply)
{
    struct node_status status = query_node_status(query, node);
    filter_adjust_status(filter, &status);
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        if (filter_judge(filter, gpu, &status) != FILTER_MATCH)
            continue;
        Pb__GpuClocks *clocks =
            clocks_resolve(query->arena, node->name, node->inventory, gpu->device, spec);
        if (gpu->facts.configured)
            PB_SET(clocks, index, gpu->index);
        PB_ADD(query->arena, reply, gpus, clocks);
    }
}

Pb__FreqReply *answer_freq(const struct query *query, const Pb__FreqRequest *request)
{
    struct filter filter;
    struct freq_spec spec;
    if (!query_filter(query, request->filter, &filter) ||
        !freq_parse_either(request->spec, &spec, query->err))
        return NULL;

    Pb__FreqReply *reply = PB_NEW(query->arena, freq_reply);
    struct node_list nodes = cluster_nodes(query->cluster);
    size_t n = node_list_after(nodes, request->page_token);
    for (; n < nodes.count && reply->n_gpus < MAX_PAGE_GPUS; n++)
        if (filter_takes_listed(&filter, nodes, n))
            resolve_node(query, nodes.items[n], &filter, spec, reply);
    reply->next_page_token = n < nodes.count ? nodes.items[n - 1]->name : NULL;
    return reply;
}

Pb__NodeReply *answer_node(const struct query *query, const Pb__NodeRequest *request)
{
    const struct node *node = query_find_node(query, request->name);
    if (!node)
        return NULL;

    struct gpu_encoder encoder = gpu_encoder_for(query_context(query), node);
    Pb__NodeReply *reply = PB_NEW(query->arena, node_reply);
    reply->node = node->name;
    PB_SET(reply, stale, encoder.status.stale);
    if (!node->restored)
        PB_SET(reply, age_ms, encoder.status.age_ms + node_extra_age_ms(node));
    PB_COPY(reply, node->inventory, interval_ms);
    PB_COPY(reply, node->inventory, simulated);
    reply->host = node->inventory->host;
    reply->agent_version = node->inventory->agent_version;
    reply->cpu = node->inventory->cpu;
    PB_BORROW(reply, node->inventory, ignored);
    PB_SET_LABELS(reply, labels, node->labels.list);
    if (node->allocation.source->describe)
        node->allocation.source->describe(node, query->arena, query->hide_names, reply);
    topology_add_nics(query->arena, reply, node->inventory,
                      encoder.status.stale ? NULL : node_unpack_load(node, query->arena));

    for (size_t i = 0; i < node->n_gpus; i++)
        PB_ADD(query->arena, reply, gpus, gpu_encode(&encoder, i));
    for (size_t i = 0; i < node->records.count; i++)
        if (node->records.items[i].count)
            PB_ADD(query->arena, reply, records,
                   gres_record_to_message(query->arena, &node->records.items[i]));

    const Pb__ProblemsReply *problems = findings_of_node(query_context(query), node);
    PB_BORROW(reply, problems, findings);
    return reply;
}

Pb__LabelsReply *answer_labels(const struct query *query, const Pb__LabelsRequest *request)
{
    struct filter filter;
    if (!query_filter(query, &(Pb__Filter){.nodes = request->nodes, .labels = request->labels},
                      &filter))
        return NULL;
    Pb__LabelsReply *reply = PB_NEW(query->arena, labels_reply);
    struct node_list nodes = cluster_nodes(query->cluster);
    size_t n = node_list_after(nodes, request->page_token);
    for (size_t count = 0; n < nodes.count && count < PAGE_LABELS; n++) {
        node_list_prefetch_labels(nodes, n);
        if (!filter_takes_listed(&filter, nodes, n))
            continue;
        Pb__NodeLabels *entry = PB_NEW(query->arena, node_labels);
        entry->node = (char *)node_list_name(nodes, n);
        PB_SET_LABELS(entry, labels, nodes.items[n]->labels.list);
        entry->has_simulated = entry->simulated = nodes.summaries[n].simulated;
        PB_ADD(query->arena, reply, nodes, entry);
        count += 1 + entry->n_labels;
    }
    reply->next_page_token = n < nodes.count ? nodes.items[n - 1]->name : NULL;
    return reply;
}
