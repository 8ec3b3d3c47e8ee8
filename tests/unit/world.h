/* Made-up agents around the aggregator's core, for the tests that run from a seed. */
#pragma once
#include "unit.h"

#include "core/core.h"
#include "core/parts.h"
#include "gres_pb/conf_files.h"
#include "wire/decode.h"
#include "wire/device.h"

#define WORLD_GPUS 4

struct fake_agent {
    char name[16];
    uint64_t incarnation, sequence;
    uint32_t generation;
    size_t n_gpus;
    const char *model, *complaint, *rack;
    bool silent, simulated, measures_memory;
    uint32_t aggregators, memory_gib; /* 0 leaves them out. */
    struct fake_gpu {
        Pb__Reason condition;
        uint32_t pid, job; /* 0 for none. */
        uint64_t faults, age_ms;
        bool has_load, busy, exclusive, processes_hidden;
        const char *detail; /* Of its condition. */
        const char *user;   /* Of its process. */
    } gpus[WORLD_GPUS];
};

static inline struct publication fake_inventory(struct arena *into, const struct fake_agent *agent)
{
    Pb__Inventory *inventory = PB_NEW(into, inventory);
    inventory->node = (char *)agent->name;
    PB_SET(inventory, incarnation, agent->incarnation);
    PB_SET(inventory, generation, agent->generation);
    PB_SET(inventory, interval_ms, 100);
    PB_SET(inventory, simulated, agent->simulated);
    inventory->has_aggregators = (inventory->aggregators = agent->aggregators) > 0;
    if (agent->rack)
        PB_ADD(into, inventory, labels, label_new(into, "rack", agent->rack));
    for (size_t i = 0; i < agent->n_gpus; i++) {
        Pb__Device *device = PB_NEW(into, device);
        device->pci = arena_printf(into, "0000:%02zx:00.0", i);
        device->model = (char *)agent->model;
        device->has_memory_bytes = (device->memory_bytes = agent->memory_gib * GIB) > 0;
        PB_ADD(into, inventory, devices, device);
    }
    return (struct publication){bytes_of(topic_name(into, TOPIC_INVENTORY, agent->name)),
                                message_pack(into, &inventory->base)};
}

static inline Pb__GpuLoad *fake_gpu_load(struct arena *into, const struct fake_gpu *gpu)
{
    Pb__GpuLoad *load = PB_NEW(into, gpu_load);
    PB_SET(load, processes_complete, !gpu->processes_hidden);
    load->has_age_ms = (load->age_ms = gpu->age_ms) > 0;
    load->condition_detail = (char *)gpu->detail;
    if (gpu->has_load)
        PB_SET(load, busy_percent, gpu->busy ? 90 : 0);
    if (gpu->has_load)
        PB_SET(load, idle_ms, gpu->busy ? 0 : 100 + gpu->pid);
    if (gpu->exclusive)
        PB_SET(load, compute_mode, PB__COMPUTE_MODE__COMPUTE_MODE_EXCLUSIVE);
    if (gpu->condition)
        PB_SET(load, condition, gpu->condition);
    PB_SET(load, faults_total, gpu->faults);
    if (gpu->faults)
        PB_ADD(into, load, faults, PB_NEW(into, fault));
    if (gpu->pid) {
        PB_ADD(into, load, processes, PB_NEW(into, process));
        PB_SET(load->processes[0], pid, gpu->pid);
        PB_SET(load->processes[0], computes, true);
        load->processes[0]->user = (char *)gpu->user;
    }
    if (gpu->job) {
        load->simulated_holder = PB_NEW(into, holder);
        load->simulated_holder->job = arena_printf(into, "%u", gpu->job);
        load->simulated_holder->user = "user1";
    }
    return load;
}

static inline struct publication fake_load(struct arena *into, struct fake_agent *agent)
{
    Pb__Load *load = PB_NEW(into, load);
    load->node = agent->name;
    PB_SET(load, incarnation, agent->incarnation);
    PB_SET(load, generation, agent->generation);
    PB_SET(load, sequence, ++agent->sequence);
    for (size_t i = 0; i < agent->n_gpus; i++)
        PB_ADD(into, load, gpus, fake_gpu_load(into, &agent->gpus[i]));
    for (size_t i = 0; agent->measures_memory && i < agent->n_gpus; i++)
        PB_SET(load->gpus[i], memory_used_bytes, 0);
    if (agent->complaint)
        PB_ADD(
            into, load, findings,
            finding_new(into, PB__SEVERITY__SEVERITY_WARNING, "made-up", "%s", agent->complaint));
    return (struct publication){bytes_of(topic_name(into, TOPIC_LOAD, agent->name)),
                                message_pack(into, &load->base)};
}

static inline void deliver_report(struct core *core, struct publication report, mono_ns now)
{
    struct error err;
    struct incoming_report incoming = {(struct bytes[]){report.topic, report.body}, 2,
                                       &(struct peer){.role = ROLE_ADMIN}, .address = "192.0.2.1"};
    if (!core_ingest(core, &incoming, now, &err))
        fail_msg("%s", err.message);
}

static inline void deliver_poll(struct core *core, struct slurm_snapshot *poll, mono_ns now)
{
    core_update_allocation(core, (struct alloc_update){.slurm = poll});
    while (core_continue_update(core, now))
        continue;
}

static inline const struct slurm_conf *fake_slurm_conf(struct arena *into, const char *text)
{
    Pb__ConfFiles *files = PB_NEW(into, conf_files);
    PB_ADD(into, files, files, PB_NEW(into, conf_file));
    files->files[0]->path = "/slurm.conf";
    files->files[0]->text =
        (ProtobufCBinaryData){strlen(text), (uint8_t *)arena_strdup(into, text)};
    files->files[0]->has_text = true;
    return conf_files_slurm(into, files);
}

/* A reply of its own, as a client would have it. */
static inline Pb__Reply *ask_core(struct arena *into, struct core *core, const Pb__Request *request,
                                  mono_ns now)
{
    return message_copy(into, &core_answer(core, into, message_pack(into, &request->base),
                                           &(struct peer){.role = ROLE_ADMIN}, now)
                                   .reply->base);
}

/* A NodeState, packed with no measurement or age. */
static inline struct bytes ageless(struct arena *into, const ProtobufCMessage *message)
{
    Pb__NodeState *state = message_copy(into, message);
    for (size_t i = 0; i < state->n_findings; i++)
        state->findings[i]->has_duration_ms = false;
    for (size_t i = 0; i < state->n_gpus; i++) {
        Pb__Gpu *gpu = state->gpus[i];
        gpu->has_age_ms = false;
        gpu->load = NULL;
        gpu->n_programs = 0;
        for (size_t h = 0; h < gpu_count_users(gpu); h++) {
            Pb__Holder *holder = gpu_user(gpu, h);
            holder->has_held_ms = holder->has_busy_percent = holder->has_memory_bytes =
                holder->has_recent_busy_percent = holder->has_idle_ms = false;
        }
    }
    return message_pack(into, &state->base);
}

/* REQUEST(into, GPUS, gpus) is a Request whose `gpus` is empty. */
#define REQUEST(into, CASE, member)                                                                \
    __extension__({                                                                                \
        Pb__Request *request_ = PB_NEW(into, request);                                             \
        request_->query_case = PB__REQUEST__QUERY_##CASE;                                          \
        request_->member = PB_NEW(into, member##_request);                                         \
        request_;                                                                                  \
    })
