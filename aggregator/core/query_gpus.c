/* The queries that list rows: `gpus` and `node`. */
#include "base/text.h"
#include "core/filter.h"
#include "core/handlers.h"
#include "site/results.h"
#include "wire/device.h"
#include "wire/topology.h"

#define MAX_PAGE_ROWS 1000

/* Builds the rows of one node. */
struct lister {
    struct arena *arena;
    const struct node *node;
    struct standing standing;
    bool lean;
    const struct filter *filter; /* NULL for all holders. */
    mono_ns now;
    const Pb__Load *load; /* Unpacked when first needed. */
};

static Pb__GpuLoad *describe_load(struct lister *lister, size_t index)
{
    const struct node *node = lister->node;
    if (!lister->standing.stale && !lister->lean) {
        if (!lister->load)
            lister->load = node_unpack_load(node, lister->arena);
        Pb__GpuLoad *load = lister->load->gpus[index];
        load->simulated_holder = NULL;
        for (size_t i = 0; i < load->n_faults; i++)
            load->faults[i]->age_ms += lister->standing.age_ms;
        return load;
    }

    Pb__GpuLoad *load = PB_NEW(lister->arena, gpu_load);
    if (!lister->standing.stale) {
        PB_COPY(load, &node->rows[index], busy_percent);
        PB_COPY(load, &node->rows[index], memory_used_bytes);
    }
    return load;
}

static Pb__Gpu *describe_row(struct lister *lister, size_t index)
{
    struct arena *arena = lister->arena;
    const struct node *node = lister->node;
    const struct row *row = &node->rows[index];
    struct row_state state = row_state(row, &lister->standing);

    Pb__Gpu *gpu = PB_NEW(arena, gpu);
    gpu->id = gpu_id(arena, node->name, row->device);
    gpu->node = node->name;
    gpu->type = (char *)row->type;
    if (row->configured)
        PB_SET(gpu, index, row->index);
    PB_SET(gpu, state, state.state);
    if (state.reason)
        PB_SET(gpu, reason, state.reason);
    PB_SET(gpu, age_ms, lister->standing.age_ms + row->extra_age_ms);
    PB_COPY(gpu, node->inventory, simulated);

    gpu->load = describe_load(lister, index);
    gpu->device = lister->lean ? PB_NEW(arena, device) : (Pb__Device *)row->device;
    if (lister->lean)
        PB_COPY(gpu->device, row->device, memory_bytes);
    if (row->shares) {
        gpu->shares = PB_NEW(arena, shares);
        PB_SET(gpu->shares, kind, row->share_kind);
        PB_SET(gpu->shares, total, row->shares);
        if (!row->allocation_unknown)
            PB_SET(gpu->shares, used, row->shares_used);
    }
    gpu->has_allocation_unknown = gpu->allocation_unknown = row->allocation_unknown;
    for (size_t i = 0; i < row->n_holders && !row->allocation_unknown; i++)
        if (!lister->filter || filter_takes_holder(lister->filter, &row->holders[i]))
            PB_ADD(arena, gpu, holders,
                   holder_message(arena, &row->holders[i],
                                  lister->standing.stale ? NULL : gpu->load, lister->now));
    return gpu;
}

Pb__GpusReply *answer_gpus(const struct query *query, const Pb__GpusRequest *request)
{
    struct filter filter;
    if (!filter_compile(query->arena, request->filter, &filter, query->err))
        return NULL;
    size_t page_rows = request->page_size && request->page_size < MAX_PAGE_ROWS ? request->page_size
                                                                                : MAX_PAGE_ROWS;

    Pb__GpusReply *reply = PB_NEW(query->arena, gpus_reply);
    struct node_list nodes = view_nodes(query->view);
    for (size_t n = node_list_after(nodes, request->page_token); n < nodes.count; n++) {
        const struct node *node = nodes.items[n];
        if (!filter_takes_node(&filter, node))
            continue;
        if (reply->n_gpus >= page_rows) {
            reply->next_page_token = nodes.items[n - 1]->name;
            break;
        }
        struct lister lister = {query->arena,  node,    query_standing(query, node),
                                request->lean, &filter, query->now,
                                NULL};
        for (size_t i = 0; i < node->n_rows; i++) {
            if (filter_judge(&filter, &node->rows[i], &lister.standing) == FILTER_MATCH)
                PB_ADD(query->arena, reply, gpus, describe_row(&lister, i));
        }
    }
    return reply;
}

static Pb__SlurmNode *describe_slurm_node(struct arena *arena, const struct slurm_node *node)
{
    Pb__SlurmNode *out = PB_NEW(arena, slurm_node);
    out->state = strings_join(arena, node->state, "+");
    out->reason = (char *)node->reason;
    out->partitions = (char **)node->partitions.items;
    out->n_partitions = node->partitions.count;
    if (node->has_cpus)
        PB_SET(out, free_cpus, node->free_cpus);
    if (node->has_memory)
        PB_SET(out, free_memory_bytes, node->free_memory_bytes);
    return out;
}

Pb__NodeReply *answer_node(const struct query *query, const Pb__NodeRequest *request)
{
    const struct node *node = query_find_node(query, request->name);
    if (!node)
        return NULL;

    struct lister lister = {query->arena, node, query_standing(query, node), false, NULL,
                            query->now,   NULL};
    Pb__NodeReply *reply = PB_NEW(query->arena, node_reply);
    reply->node = node->name;
    PB_SET(reply, stale, lister.standing.stale);
    PB_SET(reply, age_ms, lister.standing.age_ms);
    PB_COPY(reply, node->inventory, interval_ms);
    PB_COPY(reply, node->inventory, simulated);
    reply->host = node->inventory->host;
    reply->agent_version = node->inventory->agent_version;
    reply->cpu = node->inventory->cpu;
    reply->slurm = node->slurm ? describe_slurm_node(query->arena, node->slurm) : NULL;
    node_add_nics(query->arena, reply, node->inventory,
                  lister.standing.stale ? NULL : node_unpack_load(node, query->arena));

    for (size_t i = 0; i < node->n_rows; i++)
        PB_ADD(query->arena, reply, gpus, describe_row(&lister, i));
    for (size_t i = 0; i < node->records.count; i++)
        if (node->records.items[i].count)
            PB_ADD(query->arena, reply, records,
                   record_message(query->arena, &node->records.items[i]));

    const Pb__ProblemsReply *problems = node_problems(query, node);
    reply->findings = problems->findings;
    reply->n_findings = problems->n_findings;
    return reply;
}
