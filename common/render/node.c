#include "render/node.h"

#include "base/units.h"
#include "render/card.h"
#include "render/facts.h"
#include "render/findings.h"
#include "render/gpus.h"
#include "render/nic.h"
#include "wire/device.h"
#include "wire/labels.h"

#include <inttypes.h>

static void print_device(struct facts *line, const Pb__Device *device)
{
    facts_next_line(line, "device");
    facts_add_text(line, "", PB_WORD(line->arena, vendor, device->vendor));
    facts_add_text(line, "", device->pci_id);
    facts_add(line, device->integrated, "integrated");
    facts_add_text(line, "profile", device->profile);
    facts_add_text(line, "driver", device->driver);
    facts_add_text(line, "version", device->driver_version);
    facts_add_text(line, "UUID", device->uuid);
    facts_add(line, device->has_vendor_index, "NVML index %u", device->vendor_index);
    facts_add_text(line, "compute capability", device->compute_capability);
    facts_add_text(line, "serial", device->serial);
    facts_add_text(line, "firmware", device->firmware);
    facts_add_text(line, "XGMI group", device->xgmi_group);
    facts_add_text(line, "", device->platform_device);

    facts_next_line(line, "files");
    for (size_t i = 0; i < device->n_files; i++)
        facts_add_text(line, "", device->files[i]);

    facts_next_line(line, "near");
    facts_add(line, device->has_numa_node, "NUMA node %u", device->numa_node);
    facts_add_text(line, "CPUs", device->cpus);
    facts_add_text(line, "cores", device->cores);
}

static void print_engine(struct facts *line, const Pb__Engine *engine)
{
    struct arena *arena = line->arena;
    const char *name = text_or(engine->class_, "other");
    if (engine->instance)
        name = arena_printf(arena, "%s/%s", name, engine->instance);
    if (engine->has_gt)
        name = arena_printf(arena, "gt%u/%s", engine->gt, name);
    if (engine->tile)
        name = arena_printf(arena, "tile%u/%s", engine->tile, name);
    facts_add_text(line, name,
                   engine->has_busy_percent ? arena_printf(arena, "%.0f%%", engine->busy_percent)
                                            : "-");
}

static void print_health(struct facts *line, const Pb__Health *health)
{
    facts_next_line(line, "health");
    facts_add(line, health->has_corrected_errors, "%" PRIu64 " corrected errors",
              health->corrected_errors);
    facts_add(line, health->has_uncorrected_errors, "%" PRIu64 " uncorrected",
              health->uncorrected_errors);
    facts_add(line, health->has_rows_remapped_corrected, "%u rows remapped",
              health->rows_remapped_corrected + health->rows_remapped_uncorrected);
    facts_add(line, health->repair_pending, "repair pending");
    facts_add(line, health->repair_failed, "repair failed");
    facts_add(line, health->memory_unrepairable, "memory cannot be repaired");
    facts_add(line, health->reset_required, "reset required");
    facts_add_text(line, "recovery action", PB_WORD(line->arena, recovery, health->recovery));
    for (size_t i = 0; i < health->n_throttles; i++)
        facts_add_text(line, "throttled by", PB_WORD(line->arena, throttle, health->throttles[i]));
}

static void print_fault(struct facts *line, const Pb__Fault *fault)
{
    facts_next_line(line, "fault");
    facts_add(line, true, "Xid %u", fault->xid);
    facts_add_text(line, "", fault->description);
    facts_add_text(line, "", PB_WORD(line->arena, fault_kind, fault->kind));
    facts_add(line, true, "%s ago", format_duration_ms(line->arena, fault->age_ms));
}

static void print_process(struct facts *line, const Pb__Process *process)
{
    facts_next_line(line, "process");
    facts_add(line, true, "%u", process->pid);
    facts_add_text(line, "", process->name);
    facts_add_text(line, "user", process->user);
    facts_add_text(line, "job", process->job);
    facts_add_text(line, "pod", process->pod_uid);
    facts_add_text(line, "container", process->container);
    facts_add(line, process->has_memory_bytes, "%s",
              format_size(line->arena, process->memory_bytes));
    facts_add(line, process->has_busy_percent, "%.0f%% busy", process->busy_percent);
    facts_add(line, process->ignored, "ignored");
}

static void print_load(struct facts *line, const Pb__Device *device, const Pb__GpuLoad *load)
{
    struct arena *arena = line->arena;
    facts_next_line(line, "load");
    facts_add(line, load->has_busy_percent, "%s%.0f%% busy",
              !bound_is_ceiling(load->bound) ? "at least "
              : load->bound                  ? "at most "
                                             : "",
              load->busy_percent);
    facts_add(line, !load->has_busy_percent, "%s", load->suspended ? "suspended" : "unknown");
    facts_add(line, load->has_memory_busy_percent, "memory %.0f%%", load->memory_busy_percent);
    facts_add(line, load->has_sm_active_percent, "SM %.0f%%", load->sm_active_percent);
    facts_add(line, load->has_tensor_active_percent, "tensor %.0f%%", load->tensor_active_percent);
    facts_add(line, load->idle_ms > 0, "idle for %s", format_duration_ms(arena, load->idle_ms));
    facts_add_text(line, "source", PB_WORD(arena, source, load->source));

    facts_next_line(line, "engines");
    for (size_t i = 0; i < load->n_engines; i++)
        print_engine(line, load->engines[i]);

    facts_next_line(line, "memory");
    facts_add(line, device->has_memory_bytes, "%s", format_size(arena, device->memory_bytes));
    facts_add(line, load->has_memory_used_bytes, "%s used",
              format_size(arena, load->memory_used_bytes));

    facts_next_line(line, "sensors");
    facts_add(line, load->has_temperature_celsius, "%.0f C", load->temperature_celsius);
    facts_add(line, load->has_hotspot_temperature_celsius, "hotspot %.0f C",
              load->hotspot_temperature_celsius);
    facts_add(line, load->has_memory_temperature_celsius, "memory %.0f C",
              load->memory_temperature_celsius);
    facts_add(line, load->has_power_watts, "%.0f W", load->power_watts);
    facts_add(line, load->has_power_limit_watts, "limit %.0f W", load->power_limit_watts);
    facts_add(line, load->has_energy_joules, "%.1f kWh so far", load->energy_joules / 3.6e6);
    facts_add(line, load->has_card_temperature_celsius, "card %.0f C",
              load->card_temperature_celsius);
    facts_add(line, load->has_card_power_watts, "card %.0f W", load->card_power_watts);

    facts_next_line(line, "clocks");
    facts_add(line, load->has_graphics_clock_mhz, "graphics %u MHz", load->graphics_clock_mhz);
    facts_add(line, device->has_max_clock_mhz, "at most %u MHz", device->max_clock_mhz);
    facts_add(line, load->has_memory_clock_mhz, "memory %u MHz", load->memory_clock_mhz);

    render_card(line, device, load);
    if (load->health)
        print_health(line, load->health);
    for (size_t i = 0; i < load->n_faults; i++)
        print_fault(line, load->faults[i]);
    for (size_t i = 0; i < load->n_processes; i++)
        print_process(line, load->processes[i]);
}

static void print_gpu(FILE *out, struct arena *arena, const Pb__Gpu *gpu)
{
    const Pb__Device *device = gpu->device;
    if (!device || !device->pci)
        return;
    fprintf(out, "\n%s  %s", device_name(arena, device),
            device->model ? device->model : "unknown model");
    const char *state = render_gpu_state(arena, gpu);
    if (state) {
        fputs("  ", out);
        table_print_toned(out, state, render_gpu_tone(gpu));
    }
    if (gpu->load && gpu->load->condition_detail)
        fprintf(out, ": %s", gpu->load->condition_detail);
    fputc('\n', out);

    struct facts line = {.out = out, .arena = arena, .label = "gres"};
    facts_add(&line, gpu->has_index, "index %u", gpu->index);
    facts_add_text(&line, "type", gpu->type);
    if (gpu->shares && gpu->shares->kind)
        facts_add(&line, true, "%s:%" PRIu64, PB_WORD(arena, share_kind, gpu->shares->kind),
                  gpu->shares->total);
    facts_next_line(&line, "held by");
    for (size_t i = 0; i < gpu->n_holders; i++)
        facts_add(&line, true, "%s %s (%s)", gpu->holders[i]->claim ? "claim" : "job",
                  holder_id(gpu->holders[i]), text_or(gpu->holders[i]->user, "-"));
    print_device(&line, device);
    print_load(&line, device, gpu->load ? gpu->load : PB_NEW(arena, gpu_load));
    facts_next_line(&line, NULL);
}

static void print_heading(FILE *out, struct arena *arena, const Pb__NodeReply *node)
{
    fprintf(out, "%s%s: %s\n", node->node ? node->node : "", node->simulated ? " (simulated)" : "",
            node->n_gpus ? format_count(arena, node->n_gpus, "GPU") : "no GPUs");

    struct facts line = {.out = out, .arena = arena, .label = "agent"};
    facts_add(&line, node->stale, "STALE");
    facts_add(&line, node->has_age_ms, "data %s old", format_duration_ms(arena, node->age_ms));
    facts_add(&line, node->has_interval_ms, "interval %s",
              format_duration_ms(arena, node->interval_ms));
    facts_add_text(&line, "host", node->host);
    facts_add_text(&line, "version", node->agent_version);

    facts_next_line(&line, "labels");
    for (size_t i = 0; i < node->n_labels; i++)
        facts_add_text(&line, "", labels_format(arena, (struct labels){&node->labels[i], 1}));

    facts_next_line(&line, "slurm");
    if (node->slurm) {
        facts_add_text(&line, "", node->slurm->state);
        facts_add_text(&line, "reason", node->slurm->reason);
        for (size_t i = 0; i < node->slurm->n_partitions; i++)
            facts_add_text(&line, "partition", node->slurm->partitions[i]);
        facts_add(&line, node->slurm->has_free_cpus, "%" PRIu64 " CPUs free",
                  node->slurm->free_cpus);
        facts_add(&line, node->slurm->has_free_memory_bytes, "%s free",
                  format_size(arena, node->slurm->free_memory_bytes));
    }

    facts_next_line(&line, "kubernetes");
    if (node->kubernetes) {
        facts_add_text(&line, "", node->kubernetes->state);
        facts_add_text(&line, "reason", node->kubernetes->reason);
        facts_add_text(&line, "taint", node->kubernetes->taint);
    }

    facts_next_line(&line, "cpu");
    if (node->cpu) {
        uint64_t cores = 0;
        for (size_t i = 0; i < node->cpu->n_socket_cores; i++)
            cores += node->cpu->socket_cores[i];
        facts_add_text(&line, "", format_count(arena, node->cpu->n_socket_cores, "socket"));
        facts_add_text(&line, "", format_count(arena, cores, "core"));
        facts_add_text(&line, "", format_count(arena, node->cpu->threads, "thread"));
    }
    facts_next_line(&line, NULL);
}

void render_node(FILE *out, const Pb__NodeReply *node)
{
    AUTO(arena) arena = arena_new();
    print_heading(out, arena, node);
    for (size_t i = 0; i < node->n_gpus; i++)
        print_gpu(out, arena, node->gpus[i]);
    for (size_t i = 0; i < node->n_nics; i++)
        render_nic(out, node->nics[i]);
    if (node->n_findings)
        fputc('\n', out);
    render_findings(out, OUTPUT_TEXT, node->findings, node->n_findings);
}
