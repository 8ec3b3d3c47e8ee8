#include "render/node.h"

#include "base/units.h"
#include "render/findings.h"
#include "render/gpus.h"
#include "wire/device.h"

#include <inttypes.h>
#include <string.h>

enum {
    LINE_WIDTH = 80,
    LABEL_WIDTH = 11,
};

/* A labelled line of comma-separated facts, which wraps and is left out if it stays empty. */
struct line {
    FILE *out;
    struct arena *arena;
    const char *label;
    int column;
};

PRINTF_LIKE(3, 4) static void fact(struct line *line, bool known, const char *format, ...)
{
    if (!known)
        return;
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(line->arena, format, args);
    va_end(args);

    if (!line->column)
        line->column = fprintf(line->out, "  %-*s", LABEL_WIDTH - 2, line->label);
    else if (line->column + (int)strlen(text) + 3 > LINE_WIDTH)
        line->column = fprintf(line->out, ",\n%*s", LABEL_WIDTH, "") - 2;
    else
        line->column += fprintf(line->out, ", ");
    line->column += fprintf(line->out, "%s", text);
}

static void text_fact(struct line *line, const char *name, const char *value)
{
    if (value)
        fact(line, true, "%s%s%s", name, *name ? " " : "", value);
}

static void next_line(struct line *line, const char *label)
{
    if (line->column)
        fputc('\n', line->out);
    line->column = 0;
    line->label = label;
}

static void print_device(struct line *line, const Pb__Device *device)
{
    next_line(line, "device");
    text_fact(line, "", PB_WORD(line->arena, vendor, device->vendor));
    text_fact(line, "", device->pci_id);
    fact(line, device->integrated, "integrated");
    text_fact(line, "profile", device->profile);
    text_fact(line, "driver", device->driver);
    text_fact(line, "version", device->driver_version);
    text_fact(line, "UUID", device->uuid);

    next_line(line, "files");
    for (size_t i = 0; i < device->n_files; i++)
        text_fact(line, "", device->files[i]);

    next_line(line, "near");
    fact(line, device->has_numa_node, "NUMA node %u", device->numa_node);
    text_fact(line, "CPUs", device->cpus);
    text_fact(line, "cores", device->cores);
}

static void print_load(struct line *line, const Pb__Device *device, const Pb__GpuLoad *load)
{
    struct arena *arena = line->arena;
    next_line(line, "load");
    fact(line, load->has_busy_percent, "%.0f%% busy", load->busy_percent);
    fact(line, !load->has_busy_percent, "%s", load->suspended ? "suspended" : "unknown");
    fact(line, load->has_memory_busy_percent, "memory %.0f%%", load->memory_busy_percent);
    text_fact(line, "source", PB_WORD(arena, source, load->source));

    next_line(line, "memory");
    fact(line, device->has_memory_bytes, "%s", format_size(arena, device->memory_bytes));
    fact(line, load->has_memory_used_bytes, "%s used", format_size(arena, load->memory_used_bytes));

    next_line(line, "sensors");
    fact(line, load->has_temperature_celsius, "%.0f C", load->temperature_celsius);
    fact(line, load->has_hotspot_temperature_celsius, "hotspot %.0f C",
         load->hotspot_temperature_celsius);
    fact(line, load->has_memory_temperature_celsius, "memory %.0f C",
         load->memory_temperature_celsius);
    fact(line, load->has_power_watts, "%.0f W", load->power_watts);
    fact(line, load->has_power_limit_watts, "limit %.0f W", load->power_limit_watts);

    next_line(line, "clocks");
    fact(line, load->has_graphics_clock_mhz, "graphics %u MHz", load->graphics_clock_mhz);
    fact(line, load->has_memory_clock_mhz, "memory %u MHz", load->memory_clock_mhz);
}

static void print_gpu(FILE *out, struct arena *arena, const Pb__Gpu *gpu)
{
    const Pb__Device *device = gpu->device;
    if (!device || !device->pci)
        return;
    fprintf(out, "\n%s  %s", device_name(arena, device),
            device->model ? device->model : "unknown model");
    const char *state = gpu_state_word(arena, gpu);
    if (state) {
        fputs("  ", out);
        print_toned(out, state, gpu_state_tone(gpu));
    }
    fputc('\n', out);

    struct line line = {.out = out, .arena = arena, .label = "gres"};
    fact(&line, gpu->has_index, "index %u", gpu->index);
    text_fact(&line, "type", gpu->type);
    if (gpu->shares && gpu->shares->kind)
        fact(&line, true, "%s:%" PRIu64, PB_WORD(arena, share_kind, gpu->shares->kind),
             gpu->shares->total);
    print_device(&line, device);
    print_load(&line, device, gpu->load ? gpu->load : PB_NEW(arena, gpu_load));
    next_line(&line, NULL);
}

static void print_heading(FILE *out, struct arena *arena, const Pb__NodeReply *node)
{
    fprintf(out, "%s%s: %s\n", node->node ? node->node : "", node->simulated ? " (simulated)" : "",
            node->n_gpus ? format_count(arena, node->n_gpus, "GPU") : "no GPUs");

    struct line line = {.out = out, .arena = arena, .label = "agent"};
    fact(&line, node->stale, "STALE");
    fact(&line, node->has_age_ms, "data %s old", format_duration_ms(arena, node->age_ms));
    fact(&line, node->has_interval_ms, "interval %s", format_duration_ms(arena, node->interval_ms));
    text_fact(&line, "host", node->host);
    text_fact(&line, "version", node->agent_version);

    next_line(&line, "cpu");
    if (node->cpu) {
        uint64_t cores = 0;
        for (size_t i = 0; i < node->cpu->n_socket_cores; i++)
            cores += node->cpu->socket_cores[i];
        text_fact(&line, "", format_count(arena, node->cpu->n_socket_cores, "socket"));
        text_fact(&line, "", format_count(arena, cores, "core"));
        text_fact(&line, "", format_count(arena, node->cpu->threads, "thread"));
    }
    next_line(&line, NULL);
}

void render_node(FILE *out, const Pb__NodeReply *node)
{
    AUTO(arena) arena = arena_new();
    print_heading(out, arena, node);
    for (size_t i = 0; i < node->n_gpus; i++)
        print_gpu(out, arena, node->gpus[i]);
    if (node->n_findings)
        fputc('\n', out);
    render_findings(out, OUTPUT_TEXT, node->findings, node->n_findings);
}
