#include "core/lister.h"

#include "core/access.h"
#include "wire/device.h"

static Pb__GpuLoad *describe_load(struct lister *lister, size_t index)
{
    const struct node *node = lister->node;
    if (!lister->standing.stale && !lister->lean) {
        if (!lister->load)
            lister->load = node_unpack_load(node, lister->arena);
        Pb__GpuLoad *load = lister->load->gpus[index];
        load->simulated_holder = NULL;
        if (lister->hide_names)
            load_hide_names(load);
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

Pb__Gpu *describe_row(struct lister *lister, size_t index)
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
    gpu->disabled_reason = (char *)row->disabled;
    if (!node->restored)
        PB_SET(gpu, age_ms, lister->standing.age_ms + row->extra_age_ms);
    PB_COPY(gpu, node->inventory, simulated);

    gpu->load = describe_load(lister, index);
    gpu->device = lister->lean ? PB_NEW(arena, device) : (Pb__Device *)row->device;
    if (lister->lean)
        PB_COPY(gpu->device, row, memory_bytes);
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
    for (size_t i = 0; lister->hide_names && i < gpu->n_holders; i++)
        holder_hide_names(gpu->holders[i]);
    return gpu;
}
