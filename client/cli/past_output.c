#include "cli/past_output.h"

#include "base/text.h"
#include "base/units.h"

#include <string.h>

char *past_sparkline(struct arena *arena, const int32_t *percents, size_t count)
{
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    struct strings marks = {0};
    for (size_t i = 0; i < count; i++)
        strings_add(arena, &marks,
                    percents[i] < 0      ? "·"
                    : percents[i] >= 100 ? bars[ARRAY_LEN(bars) - 1]
                                         : bars[(percents[i] * 7 + 50) / 100]);
    return strings_join(arena, marks, "");
}

static char *format_amount(struct arena *arena, double amount)
{
    int decimals = amount >= 99.95 || amount <= 0 ? 0 : amount >= 1 ? 1 : amount >= 0.01 ? 2 : 4;
    char *text = arena_printf(arena, "%.*f", decimals, amount);
    for (size_t digits = decimals ? 0 : strlen(text); digits > 3; digits -= 3)
        text = arena_printf(arena, "%.*s,%s", (int)digits - 3, text, text + digits - 3);
    return text;
}

void past_amount_cell(const struct invocation *call, struct table *table, bool known, double amount)
{
    if (known && call->format == OUTPUT_TEXT)
        table_text(table, format_amount(call->arena, amount));
    else
        table_measure(table, known, amount, "");
}

static char *describe_totals(struct arena *arena, const Pb__Usage *total)
{
    struct strings parts = {0};
    strings_add(arena, &parts,
                arena_printf(arena, "%s GPU-hours", format_amount(arena, total->gpu_hours)));
    strings_add(arena, &parts,
                total->has_mean_busy_percent
                    ? arena_printf(arena, "%.0f%% busy", total->mean_busy_percent)
                    : "load unknown");
    if (total->has_peak_memory_bytes)
        strings_add(arena, &parts,
                    arena_printf(arena, "peak %s%s%s", format_size(arena, total->peak_memory_bytes),
                                 total->has_gpu_memory_bytes ? " of " : "",
                                 total->has_gpu_memory_bytes
                                     ? format_size(arena, total->gpu_memory_bytes)
                                     : ""));
    if (total->has_energy_kwh)
        strings_add(arena, &parts,
                    arena_printf(arena, "%s kWh", format_amount(arena, total->energy_kwh)));
    return strings_join(arena, parts, ", ");
}

static const char *describe_holding(struct arena *arena, const Pb__Usage *total)
{
    const char *type = text_or(total->type, "GPU");
    if (!total->shares)
        return total->type ? arena_printf(arena, "%u %s", total->gpus, type)
                           : format_count(arena, total->gpus, type);
    return arena_printf(arena, "%s%s of %s",
                        total->gpus ? arena_printf(arena, "%u whole and ", total->gpus) : "",
                        format_count(arena, total->shares, "share"), type);
}

void past_print_job(struct arena *arena, const Pb__JobOutput *reply)
{
    const Pb__Usage *total = reply->total;
    if (total && total->has_measured_hours) {
        printf("%s: %s%s\n", describe_holding(arena, total), describe_totals(arena, total),
               total->simulated ? " (simulated)" : "");
        printf("load %s", past_sparkline(arena, reply->busy_percents, reply->n_busy_percents));
        if (total->gpu_hours > 0)
            printf("  measured %.0f%% of %s", 100 * total->measured_hours / total->gpu_hours,
                   format_duration_ms(arena, total->elapsed_ms));
        putchar('\n');
        if (total->end_unseen)
            puts("Its end was not seen, so it is counted only until it was last seen.");
    } else if (total && (total->gpus || total->shares)) {
        printf("%s: %s%s\n", describe_holding(arena, total),
               total->has_busy_percent ? arena_printf(arena, "%.0f%% busy now", total->busy_percent)
                                       : "load unknown",
               total->simulated ? " (simulated)" : "");
    }
    for (size_t i = 0; i < reply->n_advice; i++)
        puts(reply->advice[i]);
    for (size_t i = 0; i < reply->n_earlier; i++)
        printf("earlier, of %s from %s: %s\n", text_or(reply->earlier[i]->user, "-"),
               text_or(reply->earlier[i]->start_time, "-"),
               describe_totals(arena, reply->earlier[i]));
    if (reply->history_failure)
        printf("its past is unknown: %s\n", reply->history_failure);
}

void past_print_gpus(const struct invocation *call, const Pb__JobOutput *reply)
{
    static const struct column columns[] = {
        {"GPU", NULL, COLUMN_RIGHT},
        {"TYPE", NULL, COLUMN_SHRINKS},
        {"BUSY", NULL, COLUMN_RIGHT},
        {"PEAK MEMORY", NULL, COLUMN_RIGHT},
        {"CLOCK", NULL, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"POWER", NULL, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"NODE", NULL, COLUMN_OVERFLOWS},
        {NULL, "simulated", 0},
        {0},
    };
    struct table *table = table_new(call->arena, OUTPUT_TEXT, columns);
    for (size_t i = 0; i < reply->n_gpus; i++) {
        const Pb__Gpu *gpu = reply->gpus[i];
        const Pb__GpuUsage *usage = gpu->usage ? gpu->usage : PB_NEW(call->arena, gpu_usage);
        table_count(table, gpu->has_index, gpu->index);
        table_text(table, gpu->type);
        table_measure(table, usage->has_mean_busy_percent, usage->mean_busy_percent, "%");
        table_size(table, usage->has_peak_memory_bytes, usage->peak_memory_bytes);
        table_measure(table, usage->has_mean_clock_mhz, usage->mean_clock_mhz, " MHz");
        table_measure(table, usage->has_mean_power_watts, usage->mean_power_watts, " W");
        table_nodes(table, gpu->node, gpu->simulated);
    }
    table_print(table, stdout);
}
