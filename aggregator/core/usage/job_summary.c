#include "core/usage/job_summary.h"

#include "base/text.h"
#include "base/units.h"
#include "core/usage/report.h"
#include "gres/hostlist.h"
#include "wire/load.h"

#include <inttypes.h>
#include <math.h>

#define LOW_LOAD_PERCENT 30
#define MUCH_IDLE_PERCENT 30
#define LOW_MEMORY_PARTS 4 /* A job that uses under one in this many bytes has memory to spare. */
#define MOST_GPUS_NAMED 4

static char *id_of(struct arena *arena, const struct gpu_label *label)
{
    return arena_concat(arena, label->node, "/", label->device);
}

static wall_ms part_start(const struct job_summary *summary, size_t part)
{
    return !part                         ? INT64_MIN
           : part == JOB_SPARKLINE_PARTS ? INT64_MAX
                                         : summary->start + (summary->end - summary->start) *
                                                                (int64_t)part / JOB_SPARKLINE_PARTS;
}

void job_summary_add(struct job_summary *summary, const struct gpu_label *label,
                     const struct day_use *use)
{
    uint64_t key = hash_text(0, id_of(summary->arena, label));
    struct job_gpu *gpu = hash_map_get(&summary->by_id, key);
    if (!gpu) {
        gpu = ARENA_NEW(summary->arena, struct job_gpu);
        hash_map_put(summary->arena, &summary->by_id, key, gpu);
        ARENA_APPEND(summary->arena, summary->gpus, summary->n_gpus, gpu);
    }
    gpu->label = *label;
    gpu->shares = use->shares;
    gpu->span_ms += day_use_last(use)->time - use->points->time;
    card_sums_add(&gpu->card, &use->card);
    use_sums_add(&gpu->sums, &day_use_last(use)->sums);
    use_sums_add(&summary->sums, &day_use_last(use)->sums);
    for (size_t i = 0; i < JOB_SPARKLINE_PARTS; i++) {
        wall_ms since = part_start(summary, i), until = part_start(summary, i + 1);
        if (until <= use->points->time || since >= day_use_last(use)->time)
            continue;
        struct use_sums sums = day_use_between(use, since, until);
        use_sums_add(&summary->parts[i], &sums);
    }
}

void job_summary_describe(const struct job_summary *summary, Pb__Usage *total)
{
    USE_DESCRIBE(total, &summary->sums);
    for (size_t i = 0; i < summary->n_gpus; i++) {
        const struct job_gpu *gpu = summary->gpus[i];
        if (gpu->card.peak_memory <= total->peak_memory_bytes + total->has_peak_memory_bytes)
            continue;
        PB_SET(total, peak_memory_bytes, gpu->card.peak_memory - 1);
        total->has_gpu_memory_bytes = (total->gpu_memory_bytes = gpu->label.memory_bytes) > 0;
    }
}

void job_summary_describe_holding(const struct job_summary *summary, Pb__Usage *total)
{
    struct arena *arena = summary->arena;
    struct strings nodes = {0}, types = {0};
    struct hash_map seen = {0};
    PB_SET(total, gpus, 0);
    PB_SET(total, shares, 0);
    for (size_t i = 0; i < summary->n_gpus; i++) {
        const struct job_gpu *gpu = summary->gpus[i];
        total->gpus += !gpu->shares;
        total->shares += gpu->shares;
        if (hash_map_put(arena, &seen, hash_text(0, gpu->label.node), NULL))
            strings_add(arena, &nodes, gpu->label.node);
        if (gpu->label.type && !strings_contain(types, gpu->label.type))
            strings_add(arena, &types, gpu->label.type);
    }
    total->nodes = nodes.count ? hostlist_fold_sorted(arena, nodes) : NULL;
    total->type = types.count ? strings_join(arena, types, ",") : NULL;
}

static Pb__GpuUsage *describe_gpu(struct arena *arena, const struct job_gpu *gpu)
{
    const struct card_sums *card = &gpu->card;
    Pb__GpuUsage *usage = PB_NEW(arena, gpu_usage);
    PB_SET(usage, gpu_hours, use_hours(&gpu->sums, SUM_HELD_MS));
    PB_SET(usage, measured_hours, use_hours(&gpu->sums, SUM_MEASURED_MS));
    /* On one GPU a load is a percentage of all of it, as the holder's live figure is. */
    const uint64_t *of = gpu->sums.of;
    double part = gpu->shares ? (double)of[SUM_HELD_MS] / (double)gpu->span_ms : 1;
    if (of[SUM_MEASURED_MS])
        PB_SET(
            usage, mean_busy_percent,
            load_round_percent(100 * part * (double)of[SUM_BUSY_MS] / (double)of[SUM_MEASURED_MS]));
    if (card->peak_memory)
        PB_SET(usage, peak_memory_bytes, card->peak_memory - 1);
    if (card->clock_ms)
        PB_SET(usage, mean_clock_mhz, round((double)card->clock_mhz_ms / (double)card->clock_ms));
    if (card->power_ms)
        PB_SET(usage, mean_power_watts, round((double)card->watt_ms / (double)card->power_ms));
    return usage;
}

/* Advice needs evidence: most of the time must have been measured. */
static bool is_well_measured(const struct use_sums *sums)
{
    return sums->of[SUM_MEASURED_MS] && 2 * sums->of[SUM_MEASURED_MS] >= sums->of[SUM_HELD_MS];
}

static char *advise_on_unused(const struct job_summary *summary)
{
    struct arena *arena = summary->arena;
    struct strings named = {0};
    size_t count = 0, all = summary->n_gpus;
    for (size_t i = 0; i < all; i++) {
        const struct job_gpu *gpu = summary->gpus[i];
        /* Only a load of 1% or more leaves a clock, or time that is not idle. */
        if (!is_well_measured(&gpu->sums) || gpu->card.clock_ms ||
            gpu->sums.of[SUM_IDLE_MS] + 2 < gpu->sums.of[SUM_MEASURED_MS])
            continue;
        if (count++ < MOST_GPUS_NAMED)
            strings_add(arena, &named,
                        gpu->label.index < 0 ? id_of(arena, &gpu->label)
                                             : arena_printf(arena, "%s:%" PRId64, gpu->label.node,
                                                            gpu->label.index));
    }
    if (count == all)
        return arena_printf(arena, "Its %s never worked. Check that the program can use a GPU.",
                            all == 1 ? "GPU" : "GPUs");
    return count ? arena_printf(arena, "%zu of its %zu GPUs never worked (%s%s). Ask for %zu.",
                                count, all, strings_join(arena, named, ", "),
                                count > named.count ? ", ..." : "", all - count)
                 : NULL;
}

static char *advise_on_load(const struct job_summary *summary)
{
    double idle = 0, busy = 0;
    use_percent(&summary->sums, SUM_IDLE_MS, SUM_MEASURED_MS, &idle);
    use_percent(&summary->sums, SUM_BUSY_MS, SUM_MEASURED_MS, &busy);
    if (idle >= MUCH_IDLE_PERCENT)
        return arena_printf(
            summary->arena,
            "It was idle %.0f%% of the time. Do the steps that need no GPU in a job of their own.",
            idle);
    /* A share may have been taken for its memory alone. */
    return busy < LOW_LOAD_PERCENT && !summary->gpus[0]->shares
               ? arena_printf(
                     summary->arena,
                     "Its mean load was only %.0f%%. It may be waiting for data or for the CPU.",
                     busy)
               : NULL;
}

static char *advise_on_memory(const struct job_summary *summary, const Pb__Usage *total)
{
    for (size_t i = 0; i < summary->n_gpus; i++) {
        const struct job_gpu *gpu = summary->gpus[i];
        if (gpu->shares || !gpu->card.peak_memory ||
            gpu->card.peak_memory > gpu->label.memory_bytes / LOW_MEMORY_PARTS)
            return NULL;
    }
    if (!total->peak_memory_bytes)
        return "It was not seen to use any GPU memory. It may need no GPU.";
    return arena_printf(summary->arena,
                        "It used at most %s of %s of memory. A share or a smaller GPU may do.",
                        format_size(summary->arena, total->peak_memory_bytes),
                        format_size(summary->arena, total->gpu_memory_bytes));
}

static int compare_gpus(const void *left, const void *right)
{
    const struct gpu_label *a = &(*(struct job_gpu *const *)left)->label,
                           *b = &(*(struct job_gpu *const *)right)->label;
    int order = text_compare(a->node, b->node);
    order = order ? order : COMPARE(a->index, b->index);
    return order ? order : text_compare(a->device, b->device);
}

static Pb__Gpu *name_gpu(struct arena *arena, const struct gpu_label *label, bool simulated)
{
    Pb__Gpu *row = PB_NEW(arena, gpu);
    row->id = id_of(arena, label);
    row->node = (char *)label->node;
    row->type = (char *)label->type;
    row->has_simulated = row->simulated = simulated;
    if (label->index >= 0)
        PB_SET(row, index, (uint32_t)label->index);
    return row;
}

void job_summary_fill(struct job_summary *summary, bool list_gpus, Pb__JobOutput *reply)
{
    struct arena *arena = summary->arena;
    sort(summary->gpus, summary->n_gpus, sizeof(*summary->gpus), compare_gpus);
    for (size_t i = 0; list_gpus && i < summary->n_gpus; i++)
        PB_ADD(arena, reply, gpus,
               name_gpu(arena, &summary->gpus[i]->label, reply->total->simulated));
    for (size_t i = 0; i < reply->n_gpus; i++) {
        const struct job_gpu *gpu = hash_map_get(&summary->by_id, hash_text(0, reply->gpus[i]->id));
        reply->gpus[i]->usage = gpu ? describe_gpu(arena, gpu) : NULL;
    }
    for (size_t i = 0; i < JOB_SPARKLINE_PARTS; i++) {
        double percent = -1;
        use_percent(&summary->parts[i], SUM_BUSY_MS, SUM_MEASURED_MS, &percent);
        PB_ADD(arena, reply, busy_percents, (int32_t)lround(percent));
    }
    if (!is_well_measured(&summary->sums))
        return;
    char *unused = advise_on_unused(summary);
    char *advice[] = {unused ? unused : advise_on_load(summary),
                      advise_on_memory(summary, reply->total)};
    for (size_t i = 0; i < ARRAY_LEN(advice); i++)
        if (advice[i])
            PB_ADD(arena, reply, advice, advice[i]);
}
