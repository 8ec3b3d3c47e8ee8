#include "render/gpus.h"

#include "base/units.h"
#include "wire/device.h"

#include <inttypes.h>

static const struct column columns[] = {
    {NULL, "id", 0},
    {"NODE", "node", 0},
    {"GPU", "index", COLUMN_RIGHT},
    {"TYPE", "type", COLUMN_SHRINKS},
    {"STATE", NULL, 0},
    {NULL, "state", 0},
    {NULL, "reason", 0},
    {"BUSY", "busy_percent", COLUMN_RIGHT},
    {"MEMORY", NULL, COLUMN_RIGHT},
    {NULL, "memory_used_bytes", 0},
    {NULL, "memory_bytes", 0},
    {"SHARDS", NULL, COLUMN_RIGHT | COLUMN_OPTIONAL},
    {"MPS", NULL, COLUMN_RIGHT | COLUMN_OPTIONAL},
    {"HOLDERS", "jobs", COLUMN_OPTIONAL},
    {NULL, "users", 0},
    {NULL, "share_kind", 0},
    {NULL, "shares_used", 0},
    {NULL, "shares_total", 0},
    {NULL, "temperature_celsius", 0},
    {NULL, "power_watts", 0},
    {NULL, "pci", 0},
    {NULL, "vendor", 0},
    {NULL, "model", 0},
    {NULL, "uuid", 0},
    {"AGE", "age_ms", COLUMN_RIGHT},
    {"SIMULATED", "simulated", COLUMN_OPTIONAL},
    {0},
};

const char *render_gpu_state(struct arena *arena, const Pb__Gpu *gpu)
{
    return gpu->reason ? PB_WORD(arena, reason, gpu->reason) : PB_WORD(arena, state, gpu->state);
}

enum tone render_gpu_tone(const Pb__Gpu *gpu)
{
    if (gpu->reason)
        return TONE_BAD;
    return gpu->state == PB__STATE__STATE_FREE ? TONE_GOOD : TONE_NOTICE;
}

static const char *memory_cell(struct arena *arena, const Pb__Device *device,
                               const Pb__GpuLoad *load)
{
    if (!device->has_memory_bytes && !load->has_memory_used_bytes)
        return NULL;
    return arena_printf(arena, "%s/%s",
                        load->has_memory_used_bytes ? format_size(arena, load->memory_used_bytes)
                                                    : "-",
                        device->has_memory_bytes ? format_size(arena, device->memory_bytes) : "-");
}

static const char *shares_cell(struct arena *arena, const Pb__Shares *shares, Pb__ShareKind kind)
{
    if (shares->kind != kind)
        return NULL;
    if (!shares->has_used)
        return arena_printf(arena, "-/%" PRIu64, shares->total);
    return arena_printf(arena, "%" PRIu64 "/%" PRIu64, shares->used, shares->total);
}

static void add_row(struct arena *arena, struct table *table, const Pb__Gpu *gpu)
{
    const Pb__Device *device = gpu->device ? gpu->device : PB_NEW(arena, device);
    const Pb__GpuLoad *load = gpu->load ? gpu->load : PB_NEW(arena, gpu_load);
    const Pb__Shares *shares = gpu->shares ? gpu->shares : PB_NEW(arena, shares);

    table_text(table, gpu->id);
    table_text(table, gpu->node);
    table_count(table, gpu->has_index, gpu->index);
    table_text(table, gpu->type);
    table_toned(table, render_gpu_state(arena, gpu), render_gpu_tone(gpu));
    table_text(table, PB_WORD(arena, state, gpu->state));
    table_text(table, PB_WORD(arena, reason, gpu->reason));
    table_measure(table, load->has_busy_percent, load->busy_percent, "%");
    table_text(table, table_shows_next(table) ? memory_cell(arena, device, load) : NULL);
    table_size(table, load->has_memory_used_bytes, load->memory_used_bytes);
    table_size(table, device->has_memory_bytes, device->memory_bytes);
    table_text(table, shares_cell(arena, shares, PB__SHARE_KIND__SHARE_KIND_SHARD));
    table_text(table, shares_cell(arena, shares, PB__SHARE_KIND__SHARE_KIND_MPS));
    struct strings jobs = {0}, users = {0};
    for (size_t i = 0; i < gpu->n_holders; i++) {
        strings_add(arena, &jobs, holder_id(gpu->holders[i]));
        strings_add(arena, &users, text_or(gpu->holders[i]->user, "-"));
    }
    table_text(table, strings_join(arena, jobs, ","));
    table_text(table, strings_join(arena, users, ","));
    table_text(table, PB_WORD(arena, share_kind, shares->kind));
    table_count(table, shares->has_used, shares->used);
    table_count(table, shares->has_total, shares->total);
    table_measure(table, load->has_temperature_celsius, load->temperature_celsius, "C");
    table_measure(table, load->has_power_watts, load->power_watts, "W");
    table_text(table, device->pci);
    table_text(table, PB_WORD(arena, vendor, device->vendor));
    table_text(table, device->model);
    table_text(table, device->uuid);
    table_duration(table, gpu->has_age_ms, gpu->age_ms);
    table_flag(table, gpu->simulated);
}

void render_gpus(FILE *out, enum output_format format, Pb__Gpu *const *gpus, size_t count)
{
    AUTO(arena) arena = arena_new();
    struct table *table = table_new(arena, format, columns);
    for (size_t i = 0; i < count; i++)
        add_row(arena, table, gpus[i]);
    table_print(table, out);
}
