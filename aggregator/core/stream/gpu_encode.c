#include "core/stream/gpu_encode.h"

#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/cluster/unclaimed.h"
#include "core/usage/holder_message.h"
#include "core/usage/programs.h"
#include "wire/card.h"
#include "wire/device.h"

void gpu_encode_hide_names(Pb__GpuLoad *load, const char *viewer)
{
    load->simulated_holder = NULL;
    for (size_t i = 0; i < load->n_processes; i++) {
        Pb__Process *process = load->processes[i];
        if (viewer && text_equal(process->user, viewer))
            continue;
        process->user = process->job = process->name = process->container = NULL;
        process->pod_uid = NULL;
        process->has_uid = false;
    }
}

void gpu_encode_name_jobs(Pb__GpuLoad *load, const struct node *node)
{
    for (size_t i = 0; i < load->n_processes; i++)
        load->processes[i]->job = (char *)alloc_job_of_process(node, load->processes[i]);
}

static void holder_hide_names(Pb__Holder *holder, const char *viewer)
{
    if (!viewer || !text_equal(holder->user, viewer))
        holder->job = holder->array_task = holder->user = holder->pod = holder->container = NULL;
}

static Pb__GpuLoad *unpacked_load(struct gpu_encoder *encoder, size_t index)
{
    if (!encoder->load)
        encoder->load = node_unpack_load(encoder->node, encoder->arena);
    return encoder->load->gpus[index];
}

static void describe_programs(struct gpu_encoder *encoder, size_t index, Pb__Gpu *out)
{
    const struct node *node = encoder->node;
    programs_list(encoder->arena, &node->gpus[index], unpacked_load(encoder, index),
                  &cluster_policy(node->allocation.alloc->cluster)->use, encoder->now, out);
    for (size_t i = 0; i < out->n_programs; i++) {
        Pb__Program *program = out->programs[i];
        program->job = (char *)job_aliases_shown(node->allocation.job_aliases, program->job);
        if (encoder->hide_names && !(encoder->viewer && text_equal(program->user, encoder->viewer)))
            program->user = program->name = program->job = NULL;
    }
}

/* NULL if the filter leaves it out. */
static Pb__Holder *describe_holder(const struct gpu_encoder *encoder, const struct gpu *gpu,
                                   const struct holder *holder)
{
    if (encoder->filter && !filter_takes_holder(encoder->filter, holder))
        return NULL;
    /* A lean row's own load has no idle time. */
    Pb__GpuLoad load = PB__GPU_LOAD__INIT;
    PB_COPY(&load, gpu, idle_ms);
    Pb__Holder *out =
        holder_message(encoder->arena, holder, encoder->status.stale ? NULL : &load, encoder->now);
    if (encoder->hide_names)
        holder_hide_names(out, encoder->viewer);
    return out;
}

static Pb__GpuLoad *describe_load(struct gpu_encoder *encoder, size_t index)
{
    const struct node *node = encoder->node;
    if (!encoder->status.stale && !encoder->lean) {
        Pb__GpuLoad *load = unpacked_load(encoder, index);
        load->simulated_holder = NULL;
        card_restore_normal(encoder->arena, node->gpus[index].device, load);
        gpu_encode_name_jobs(load, node);
        if (encoder->hide_names)
            gpu_encode_hide_names(load, encoder->viewer);
        for (size_t i = 0; i < load->n_faults; i++)
            load->faults[i]->age_ms += encoder->status.age_ms;
        return load;
    }

    Pb__GpuLoad *load = PB_NEW(encoder->arena, gpu_load);
    if (!encoder->status.stale) {
        load->has_busy_percent = node->gpus[index].facts.use.has_busy_percent;
        load->busy_percent = node->gpus[index].busy_percent;
        PB_COPY(load, &node->gpus[index], memory_used_bytes);
    }
    return load;
}

Pb__Gpu *gpu_encode(struct gpu_encoder *encoder, size_t index)
{
    struct arena *arena = encoder->arena;
    const struct node *node = encoder->node;
    const struct gpu *gpu = &node->gpus[index];
    struct availability availability = availability_of(gpu, &encoder->status);

    Pb__Gpu *out = PB_NEW(arena, gpu);
    out->id = gpu_id(arena, node->name, gpu->device);
    out->node = node->name;
    out->type = (char *)gpu->type;
    if (gpu->facts.configured)
        PB_SET(out, index, gpu->index);
    PB_SET(out, state, availability.state);
    if (availability.reason)
        PB_SET(out, reason, availability.reason);
    if (gpu->disabled_reason) /* It can name a user. */
        out->disabled_reason = encoder->hide_names ? "hidden" : (char *)gpu->disabled_reason;
    if (!node->restored)
        PB_SET(out, age_ms, encoder->status.age_ms + gpu->facts.use.extra_age_ms);
    PB_COPY(out, node->inventory, simulated);

    /* This comes first, because describing the load hides the names in it. */
    if (gpu->has_processes && !encoder->status.stale)
        describe_programs(encoder, index, out);
    out->load = describe_load(encoder, index);
    out->device = encoder->lean ? PB_NEW(arena, device) : (Pb__Device *)gpu->device;
    if (encoder->lean)
        PB_COPY(out->device, &gpu->facts, memory_bytes);
    if (gpu->facts.shares) {
        out->shares = PB_NEW(arena, shares);
        PB_SET(out->shares, kind, gpu->facts.share_kind);
        PB_SET(out, grantable_shares, availability.shares);
        PB_SET(out->shares, total, gpu->facts.shares);
        if (!gpu->facts.allocation_unknown)
            PB_SET(out->shares, used, gpu->facts.shares_used);
    }
    if (gpu->facts.booked_bytes && !gpu->facts.allocation_unknown)
        PB_SET(out, booked_bytes, gpu->facts.booked_bytes);
    out->has_held = out->held = availability.held;
    out->has_allocation_unknown = out->allocation_unknown = gpu->facts.allocation_unknown;
    Pb__Holder *holder;
    for (size_t i = 0; i < gpu->n_holders && !gpu->facts.allocation_unknown; i++)
        if ((holder = describe_holder(encoder, gpu, &gpu->holders[i])))
            PB_ADD(arena, out, holders, holder);
    for (size_t i = 0; i < unclaimed_count(gpu, encoder->status.stale); i++)
        if ((holder = describe_holder(encoder, gpu, &gpu->unclaimed[i])))
            PB_ADD(arena, out, unclaimed, holder);
    return out;
}
