#include "sim/scenario.h"

#include "base/config.h"
#include "base/log.h"
#include "base/text.h"
#include "gres/hostlist.h"

#include <string.h>

static const char *kind_names[] = {
    [SIM_LINKS_DOWN] = "links_down",
    [SIM_LOW_POWER_LIMIT] = "low_power_limit",
    [SIM_ODD_FIRMWARE] = "odd_firmware",
    [SIM_ODD_DRIVER] = "odd_driver",
    [SIM_ECC_OFF] = "ecc_off",
    [SIM_MISSING_ADAPTER] = "missing_adapter",
    [SIM_PORT_DOWN] = "port_down",
    [SIM_SLOW_PORT] = "slow_port",
    [SIM_NARROW_PCIE] = "narrow_pcie",
    [SIM_CORRECTED_ERRORS] = "corrected_errors",
    [SIM_RISING_ERRORS] = "rising_errors",
    [SIM_HOT_GPU] = "hot_gpu",
    [SIM_THROTTLED_GPU] = "throttled_gpu",
    [SIM_LOST_GPU] = "lost_gpu",
    [SIM_HUNG_DRIVER] = "hung_driver",
    [SIM_SILENT_NODE] = "silent_node",
    [SIM_PARALLEL_JOB] = "parallel_job",
    [SIM_STUCK_COLLECTIVE] = "stuck_collective",
};

#define FIRST_PARALLEL_JOB 1000
#define LATEST (365 * DAY)

struct fault {
    enum sim_fault kind;
    mono_ns at, until, lasted;
    const struct hostlist *nodes;
    uint64_t gpu;
    const char *place; /* The file and line of its `nodes` setting. */
};

static bool hits_whole_node(enum sim_fault kind)
{
    return kind == SIM_ODD_DRIVER || kind >= SIM_HUNG_DRIVER;
}

static void read_kind(struct arena *arena, struct config_group *group, struct fault *fault)
{
    const char *name;
    if (!config_string(group, "fault", &name)) {
        config_reject(group, NULL, "this needs a fault, as in fault = \"lost_gpu\"");
        return;
    }
    for (size_t i = 0; i < ARRAY_LEN(kind_names); i++) {
        if (strcmp(name, kind_names[i]) == 0) {
            fault->kind = (enum sim_fault)i;
            return;
        }
    }
    config_reject(group, "fault", "unknown fault '%s'; %s", name,
                  text_suggest(arena, name, (struct strings){kind_names, ARRAY_LEN(kind_names)}));
}

static struct fault read_fault(struct arena *arena, struct config_group *group, size_t n_gpus)
{
    struct fault fault = {.until = LATEST};
    read_kind(arena, group, &fault);
    config_duration(group, "at", 0, LATEST, &fault.at);
    config_duration(group, "lasted", 0, LATEST, &fault.lasted);
    if (config_duration(group, "until", 0, LATEST, &fault.until) && fault.until <= fault.at)
        config_reject(group, "until", "it must be later than `at`");

    const char *nodes;
    struct error err;
    if (!config_string(group, "nodes", &nodes))
        config_reject(group, NULL, "this needs nodes, as in nodes = \"sim[0001-0004]\"");
    else if (!(fault.nodes = hostlist_parse(arena, nodes, &err)))
        config_reject(group, "nodes", "%s", err.message);
    fault.place = config_place(group, "nodes");

    bool has_gpu = config_count(group, "gpu", 0, INT32_MAX, &fault.gpu);
    if (has_gpu && hits_whole_node(fault.kind))
        config_reject(group, "gpu", "the fault %s hits a whole node", kind_names[fault.kind]);
    if (!hits_whole_node(fault.kind) && fault.gpu >= n_gpus)
        config_reject(group, "gpu", "a node has only %zu GPUs, counted from 0", n_gpus);
    return fault;
}

bool scenario_load(struct arena *arena, const char *path, size_t n_gpus, struct scenario *out,
                   struct error *err)
{
    AUTO(config) config = config_load(arena, path, NULL, err);
    if (!config)
        return false;
    *out = (struct scenario){0};
    struct config_group **groups;
    size_t count = config_groups(config_root(config), "faults", &groups);
    for (size_t i = 0; i < count; i++) {
        struct fault fault = read_fault(arena, groups[i], n_gpus);
        out->needs_adapters |= fault.kind >= SIM_MISSING_ADAPTER && fault.kind <= SIM_SLOW_PORT;
        ARENA_APPEND(arena, out->faults, out->n_faults, fault);
    }
    return config_finish(config, err);
}

static bool can_have(const struct sim_model *model, enum sim_fault kind)
{
    if (kind == SIM_ODD_FIRMWARE || kind == SIM_ODD_DRIVER)
        return model->vendor != PB__VENDOR__VENDOR_INTEL;
    return kind != SIM_LINKS_DOWN || model->links;
}

void scenario_warn_unused(const struct scenario *scenario, const struct sim_node *nodes,
                          size_t n_nodes)
{
    for (size_t f = 0; f < scenario->n_faults; f++) {
        const struct fault *fault = &scenario->faults[f];
        bool named = false, used = false;
        for (size_t i = 0; i < n_nodes && !used; i++) {
            bool hit = hostlist_contains(fault->nodes, nodes[i].name);
            named = named || hit;
            used = hit && can_have(nodes[i].model, fault->kind);
        }
        if (!named)
            log_warning("%s: none of these is among the simulated nodes, %s to %s", fault->place,
                        nodes[0].name, nodes[n_nodes - 1].name);
        else if (!used)
            log_warning("%s: the GPUs of these nodes cannot have the fault %s", fault->place,
                        kind_names[fault->kind]);
    }
}

static void give_fault(const struct scenario *scenario, const struct fault *fault, mono_ns elapsed,
                       struct sim_node *node)
{
    uint64_t age_ms = (uint64_t)((elapsed - fault->at + fault->lasted) / MILLISECOND);
    node->silent = node->silent || fault->kind == SIM_SILENT_NODE;
    bool is_job = fault->kind >= SIM_PARALLEL_JOB;
    if (is_job && !node->parallel_job) {
        node->parallel_job = FIRST_PARALLEL_JOB + (uint32_t)(fault - scenario->faults);
        node->parallel_job_ms = age_ms;
    }
    for (size_t i = 0; i < node->n_gpus; i++) {
        struct sim_gpu *gpu = &node->gpus[i];
        if (i != fault->gpu && !hits_whole_node(fault->kind))
            continue;
        gpu->faults |= 1U << fault->kind;
        if (!is_job && age_ms > gpu->faulty_ms)
            gpu->faulty_ms = age_ms;
    }
}

bool scenario_apply(const struct scenario *scenario, mono_ns elapsed, struct sim_node *node)
{
    uint32_t before[SIM_MAX_GPUS];
    node->silent = false;
    node->parallel_job = 0;
    for (size_t i = 0; i < node->n_gpus; i++) {
        before[i] = node->gpus[i].faults;
        node->gpus[i].faults = 0;
        node->gpus[i].faulty_ms = 0;
    }

    for (size_t i = 0; i < scenario->n_faults; i++) {
        const struct fault *fault = &scenario->faults[i];
        if (elapsed >= fault->at && elapsed < fault->until &&
            hostlist_contains(fault->nodes, node->name))
            give_fault(scenario, fault, elapsed, node);
    }
    uint32_t changed = 0;
    for (size_t i = 0; i < node->n_gpus; i++)
        changed |= before[i] ^ node->gpus[i].faults;
    return changed % (2U << SIM_MISSING_ADAPTER) != 0;
}
