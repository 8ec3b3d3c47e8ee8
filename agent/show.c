#include "show.h"

#include "gres_pb/conf_files.h"
#include "gres_pb/machine.h"
#include "render/findings.h"
#include "render/gpus.h"
#include "render/json.h"
#include "render/node.h"
#include "wire/card.h"
#include "wire/device.h"
#include "wire/topology.h"
#include "wire/use.h"

static struct use judge(const Pb__Gpu *gpu)
{
    struct use_sample sample = {.device = gpu->device,
                                .load = gpu->load,
                                .interval = SECOND,
                                .memory_is_numa = use_memory_is_numa(gpu->device)};
    return use_judge((struct use){0}, &sample, &USE_DEFAULT_RULES);
}

static void list_programs(struct arena *arena, Pb__Gpu *gpu)
{
    struct users_processes processes;
    use_list_processes(judge(gpu), gpu->device, gpu->load, &USE_DEFAULT_RULES, &processes);
    for (size_t i = 0; i < processes.count; i++)
        use_add_program(arena, gpu, processes.items[i]);
    use_sort_programs(gpu);
}

static Pb__NodeReply *describe(struct arena *arena, const struct settings *settings,
                               struct collection collection)
{
    const Pb__Inventory *inventory = collection.inventory;
    Pb__NodeReply *node = PB_NEW(arena, node_reply);
    node->node = arena_strdup(arena, settings->node);
    node->cpu = inventory->cpu;
    PB_BORROW(node, inventory, labels);
    topology_add_nics(arena, node, inventory, collection.load);
    for (size_t i = 0; i < inventory->n_findings; i++)
        PB_ADD(arena, node, findings, inventory->findings[i]);
    for (size_t i = 0; i < collection.load->n_findings; i++)
        PB_ADD(arena, node, findings, collection.load->findings[i]);

    for (size_t i = 0; i < inventory->n_devices; i++) {
        Pb__Gpu *gpu = PB_NEW(arena, gpu);
        gpu->node = node->node;
        gpu->device = inventory->devices[i];
        gpu->load = collection.load->gpus[i];
        card_restore_normal(arena, gpu->device, gpu->load);
        gpu->id = gpu_id(arena, node->node, gpu->device);
        if (gpu->load->condition) {
            PB_SET(gpu, state, PB__STATE__STATE_UNAVAILABLE);
            PB_SET(gpu, reason, gpu->load->condition);
        }
        list_programs(arena, gpu);
        PB_ADD(arena, node, gpus, gpu);
    }
    return node;
}

/* A GPU that the merge leaves out gets neither. */
static void give_indexes_and_types(struct arena *arena, const Pb__NodeReply *node,
                                   const Pb__Inventory *inventory)
{
    Pb__Reason *conditions = arena_alloc(arena, node->n_gpus * sizeof(*conditions));
    for (size_t i = 0; i < node->n_gpus; i++)
        conditions[i] = node->gpus[i]->load->condition;
    const struct machine *machine =
        machine_describe(arena, node->node, inventory, conditions, LOST_KEEP_THEIR_PLACE);
    struct gres_config config = {.gres = conf_files_gres(arena, inventory->gres_conf)};
    struct gres_work work = {.arena = arena};
    const struct numbered_gpu *gpus = machine_number_gpus(&work, &config, machine);
    for (size_t i = 0; gpus && i < node->n_gpus; i++) {
        PB_COPY(node->gpus[i], &gpus[i], index);
        node->gpus[i]->type = text_clean(arena_strdup(arena, gpus[i].type));
    }
}

/* The rows are those that an aggregator with no settings, jobs or claims would give. */
static void print_table(struct arena *arena, const Pb__NodeReply *node,
                        const Pb__Inventory *inventory)
{
    give_indexes_and_types(arena, node, inventory);
    for (size_t i = 0; i < node->n_gpus; i++) {
        Pb__Gpu *gpu = node->gpus[i];
        struct use use = judge(gpu);
        if (!gpu->reason && use.invisible)
            PB_SET(gpu, reason, PB__REASON__REASON_USE_UNKNOWN);
        if (!gpu->reason)
            PB_SET(gpu, state, use.in_use ? PB__STATE__STATE_OCCUPIED : PB__STATE__STATE_FREE);
    }
    render_gpus(stdout, OUTPUT_TEXT, node->gpus, node->n_gpus);
    puts(node->n_gpus ? "this shows use only; jobs and claims are known to the aggregator"
                      : "no GPUs");
    render_findings(stdout, OUTPUT_TEXT, node->findings, node->n_findings);
}

bool show_run(const struct flags *flags, const struct settings *settings, struct error *err)
{
    enum output_format format;
    if (!output_format_read(flags, &format, err))
        return false;
    AUTO(collector) collector = collector_open(&settings->collector, err);
    if (!collector)
        return false;

    struct collection collection = collector_collect_twice(collector);
    const Pb__NodeReply *node = describe(flags->arena, settings, collection);
    if (format == OUTPUT_JSON)
        json_print(stdout, &node->base);
    else if (format == OUTPUT_CSV)
        render_gpus(stdout, format, node->gpus, node->n_gpus);
    else if (flags_has(flags, "detail"))
        render_node(stdout, node);
    else
        print_table(flags->arena, node, collection.inventory);
    return output_finish(err);
}
