#include "render/gpus.h"

#include "base/units.h"
#include "render/used_by.h"
#include "wire/device.h"

#include <inttypes.h>
#include <string.h>

static const struct column columns[] = {
    {NULL, "id", 0},
    {"NODE", NULL, 0},
    {NULL, "node", 0},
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
    {NULL, "jobs", 0},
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
    {NULL, "age_ms", 0},
    {NULL, "simulated", 0},
    {NULL, "unclaimed_users", 0},
    {"BOOKED", "booked_bytes", COLUMN_RIGHT | COLUMN_OPTIONAL},
    {"USED BY", "used_by", COLUMN_WRAPS},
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
    const char *all = device->has_memory_bytes ? format_size(arena, device->memory_bytes) : "-";
    if (!load->has_memory_used_bytes)
        return arena_printf(arena, "-/%s", all);
    if (!strchr(all, 'G') || load->memory_used_bytes >= 1000 * GIB)
        return arena_printf(arena, "%s/%s", format_size(arena, load->memory_used_bytes), all);
    double used = (double)load->memory_used_bytes / GIB;
    return arena_printf(arena, "%.*f/%s", used >= 0.05 && used < 9.95, used, all);
}

static const char *shares_cell(struct arena *arena, const Pb__Shares *shares, Pb__ShareKind kind)
{
    if (shares->kind != kind)
        return NULL;
    if (!shares->has_used)
        return arena_printf(arena, "-/%" PRIu64, shares->total);
    return arena_printf(arena, "%" PRIu64 "/%" PRIu64, shares->used, shares->total);
}

static const char *list_users(struct arena *arena, Pb__Holder *const *holders, size_t count)
{
    struct strings users = {0};
    for (size_t i = 0; i < count; i++)
        strings_add(arena, &users, text_or(holders[i]->user, "-"));
    return strings_join(arena, users, ",");
}

static void add_row(struct arena *arena, struct table *table, enum output_format format,
                    const Pb__Gpu *gpu)
{
    const Pb__Device *device = gpu->device ? gpu->device : PB_NEW(arena, device);
    const Pb__GpuLoad *load = gpu->load ? gpu->load : PB_NEW(arena, gpu_load);
    const Pb__Shares *shares = gpu->shares ? gpu->shares : PB_NEW(arena, shares);

    table_text(table, gpu->id);
    table_text(table,
               gpu->simulated ? arena_concat(arena, text_or(gpu->node, ""), "*", "") : gpu->node);
    table_text(table, gpu->node);
    table_count(table, gpu->has_index, gpu->index);
    table_text(table, gpu->type);
    bool stale = gpu->reason == PB__REASON__REASON_STALE && gpu->has_age_ms;
    table_toned(table,
                stale ? arena_printf(arena, "stale %s", format_duration_ms(arena, gpu->age_ms))
                      : render_gpu_state(arena, gpu),
                render_gpu_tone(gpu));
    table_text(table, PB_WORD(arena, state, gpu->state));
    table_text(table, PB_WORD(arena, reason, gpu->reason));
    table_measure(table, load->has_busy_percent, load->busy_percent, "%");
    table_text(table, table_shows_next(table) ? memory_cell(arena, device, load) : NULL);
    table_size(table, load->has_memory_used_bytes, load->memory_used_bytes);
    table_size(table, device->has_memory_bytes, device->memory_bytes);
    table_text(table, shares_cell(arena, shares, PB__SHARE_KIND__SHARE_KIND_SHARD));
    table_text(table, shares_cell(arena, shares, PB__SHARE_KIND__SHARE_KIND_MPS));
    struct strings jobs = {0};
    for (size_t i = 0; i < gpu->n_holders; i++)
        strings_add(arena, &jobs, holder_id(gpu->holders[i]));
    table_text(table, strings_join(arena, jobs, ","));
    table_text(table, list_users(arena, gpu->holders, gpu->n_holders));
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
    table_text(table, list_users(arena, gpu->unclaimed, gpu->n_unclaimed));
    table_size(table, gpu->has_booked_bytes, gpu->booked_bytes);
    table_text(table, strings_join(arena, used_by_describe(arena, gpu),
                                   format == OUTPUT_TEXT ? "\n" : " "));
}

static void print_footer(FILE *out, struct arena *arena, Pb__Gpu *const *gpus, size_t count)
{
    const Pb__Gpu *oldest = NULL;
    bool simulated = false;
    for (size_t i = 0; i < count; i++) {
        simulated = simulated || gpus[i]->simulated;
        if (gpus[i]->has_age_ms && gpus[i]->reason != PB__REASON__REASON_STALE &&
            (!oldest || gpus[i]->age_ms > oldest->age_ms))
            oldest = gpus[i];
    }
    if (simulated)
        fputs("* simulated\n", out);
    if (oldest)
        fprintf(out, "data %s old\n", format_duration_ms(arena, oldest->age_ms));
}

void render_gpus(FILE *out, enum output_format format, Pb__Gpu *const *gpus, size_t count)
{
    AUTO(arena) arena = arena_new();
    struct table *table = table_new(arena, format, columns);
    for (size_t i = 0; i < count; i++)
        add_row(arena, table, format, gpus[i]);
    table_print(table, out);
    if (format == OUTPUT_TEXT)
        print_footer(out, arena, gpus, count);
}
