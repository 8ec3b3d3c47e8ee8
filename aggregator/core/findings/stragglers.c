#include "core/findings/stragglers.h"

#include "base/text.h"
#include "base/units.h"
#include "core/findings/parts.h"
#include "core/usage/laggards.h"
#include "wire/decode.h"
#include "wire/device.h"

enum {
    IDLE_MS = 30000,
    STUCK_MS = 5000, /* Power is a mean that lags behind the load when a job starts. */
    MOST_NODES_READ = 256,
};

struct survey {
    struct arena *arena;
    struct node_list nodes;
    struct runner *runners; /* Those of a node are together. */
    size_t count;
    bool spans_nodes;
    size_t n_spinning;
    uint32_t shortest_spin_ms;
    uint64_t watts, limit_watts; /* Summed over those that spin. */
};

static void add_runner(struct survey *survey, size_t position, const struct holder_summary *holder)
{
    const struct gpu_pace *pace = &survey->nodes.summaries[position].gpus[holder->gpu].pace;
    survey->spans_nodes |=
        survey->count && survey->runners[survey->count - 1].node != position &&
        survey->runners[survey->count - 1].team == holder->keys.job + holder->names_hash;
    survey->runners[survey->count++] = (struct runner){
        .team = holder->keys.job + holder->names_hash,
        .node = (uint32_t)position,
        .gpu = holder->gpu,
        .clock_mhz = pace->clock_mhz < UINT16_MAX ? (uint16_t)pace->clock_mhz : 0,
        .limit_watts = pace->limit_watts,
        .hot = pace->hot,
        .idle = holder->has_idle_ms && holder->idle_ms >= IDLE_MS,
    };
    if (pace->spinning_ms < STUCK_MS)
        return;
    if (!survey->n_spinning++ || pace->spinning_ms < survey->shortest_spin_ms)
        survey->shortest_spin_ms = pace->spinning_ms;
    survey->watts += pace->power_watts;
    survey->limit_watts += pace->limit_watts;
}

static void gather(struct survey *survey, struct read_context context, const struct filter *filter,
                   size_t most)
{
    survey->runners = arena_alloc_raw(survey->arena, most * sizeof(*survey->runners));
    for (size_t n = 0; n < survey->nodes.count && survey->count < most; n++) {
        const struct node_summary *summary = &survey->nodes.summaries[n];
        node_list_prefetch_holders(survey->nodes, n);
        if (!filter_may_take_holders(filter, summary) || summary->contested ||
            node_summary_is_stale(summary, cluster_policy(context.cluster), context.now) ||
            !filter_takes_listed(filter, survey->nodes, n))
            continue;
        for (size_t h = 0; h < summary->n_holders; h++)
            prefetch(&summary->gpus[summary->holders[h].gpu].pace);
        for (size_t h = 0; h < summary->n_holders && survey->count < most; h++) {
            const struct holder_summary *holder = &summary->holders[h];
            if (!holder->shares && !holder->allocation_unknown &&
                filter_takes_keys(filter, &holder->keys))
                add_runner(survey, n, holder);
        }
    }
}

static bool is_throttled_by(const Pb__GpuLoad *load, Pb__Throttle cause)
{
    for (size_t i = 0; load->health && i < load->health->n_throttles; i++)
        if (load->health->throttles[i] == cause)
            return true;
    return false;
}

static void explain(struct arena *arena, const struct laggard *laggard, const Pb__GpuLoad *load,
                    Pb__Straggler *straggler)
{
    if (laggard->slow)
        straggler_say_slow(arena, straggler, laggard, "runs");
    if (laggard->limited)
        straggler_say(arena, straggler, "power-limit", "its power limit is %u W instead of %u",
                      laggard->runner->limit_watts, laggard->usual_limit_watts);
    bool cut_by_heat = is_throttled_by(load, PB__THROTTLE__THROTTLE_SOFTWARE_THERMAL) ||
                       is_throttled_by(load, PB__THROTTLE__THROTTLE_HARDWARE_THERMAL);
    if (laggard->hot || (laggard->slow && (cut_by_heat || laggard->runner->hot)))
        straggler_say(arena, straggler, "heat", "%s%s",
                      cut_by_heat ? "heat cuts its clocks" : "it is too hot",
                      load->has_temperature_celsius
                          ? arena_printf(arena, ", at %.0f C", load->temperature_celsius)
                          : "");
    if (laggard->idle)
        straggler_say(
            arena, straggler, "idle",
            "it is idle while most of the job's other GPUs work, so it was given no work or its process has ended");
    if (!laggard->slow || straggler->cause)
        return;
    if (is_throttled_by(load, PB__THROTTLE__THROTTLE_POWER_BRAKE) ||
        is_throttled_by(load, PB__THROTTLE__THROTTLE_HARDWARE_SLOWDOWN))
        straggler_say(arena, straggler, "power-supply",
                      "the hardware cuts its clocks, which points to its power supply");
    else if (is_throttled_by(load, PB__THROTTLE__THROTTLE_CLOCK_SETTING))
        straggler_say(arena, straggler, "clock-setting", "its clocks were set lower");
    else if (is_throttled_by(load, PB__THROTTLE__THROTTLE_POWER_CAP))
        straggler_say(arena, straggler, "power-cap", "it is held back by its power limit");
}

/* Silenced findings count too, since a silence does not make the job faster. */
static Pb__ProblemsReply *find_causes(struct arena *arena, const struct node *node)
{
    Pb__ProblemsReply *causes = PB_NEW(arena, problems_reply);
    const struct bytes packed[] = {node->health.degraded, node->health.odd};
    for (size_t p = 0; p < ARRAY_LEN(packed); p++) {
        const Pb__ProblemsReply *found =
            packed[p].size ? message_reopen(arena, &pb__problems_reply__descriptor, packed[p])
                           : NULL;
        for (size_t i = 0; found && i < found->n_findings; i++)
            if (straggler_is_cause(found->findings[i]->code))
                PB_ADD(arena, causes, findings, found->findings[i]);
    }
    return causes;
}

static void add_causes(struct arena *arena, const Pb__ProblemsReply *causes, enum part_kind kind,
                       const char *name, const struct laggard *laggard, Pb__Straggler *straggler)
{
    for (size_t i = 0; i < causes->n_findings; i++) {
        const Pb__Finding *finding = causes->findings[i];
        const char *text = part_finding_text(finding, kind, name);
        bool said = laggard && ((laggard->limited && text_after(text, "power limit ")) ||
                                (laggard->hot && text_equal(finding->code, "gpu-hot")));
        if (text && !said && part_finding_is_fault(finding, text))
            straggler_say(arena, straggler, finding->code, "%s", text);
    }
}

static void check_adapters(struct arena *arena, const struct node *node,
                           const Pb__ProblemsReply *causes, Pb__JobOutput *reply)
{
    for (size_t i = 0; causes->n_findings && i < node->inventory->n_nics; i++) {
        const char *name = node->inventory->nics[i]->name;
        Pb__Straggler *straggler = PB_NEW(arena, straggler);
        straggler->node = node->name;
        straggler->message = arena_concat(arena, node->name, " adapter ", text_or(name, ""));
        add_causes(arena, causes, PART_ADAPTER, name, NULL, straggler);
        if (straggler->cause)
            straggler_add(arena, reply, straggler);
    }
}

/* `runners` are those of one node. Its laggards are the first in the list, and are taken off it. */
static void check_node(const struct survey *survey, const struct runner *runners, size_t count,
                       struct laggards *laggards, Pb__JobOutput *reply)
{
    struct arena *arena = survey->arena;
    const struct node *node = survey->nodes.items[runners->node];
    const Pb__ProblemsReply *causes = find_causes(arena, node);
    const Pb__Load *load = NULL;
    for (const struct runner *runner = runners; runner < runners + count; runner++) {
        const struct laggard *laggard =
            laggards->count && laggards->items->runner == runner ? laggards->items : NULL;
        if (!laggard && !causes->n_findings)
            continue;
        const struct gpu *gpu = &node->gpus[runner->gpu];
        Pb__Straggler *straggler = straggler_new(arena, gpu_id(arena, node->name, gpu->device),
                                                 gpu->facts.configured ? (int64_t)gpu->index : -1);
        if (laggard) {
            load = load ? load : node_unpack_load(node, arena);
            explain(arena, laggard, load->gpus[runner->gpu], straggler);
            *laggards = (struct laggards){laggards->items + 1, laggards->count - 1};
        }
        add_causes(arena, causes, PART_CARD, gpu->device->pci, laggard, straggler);
        if (laggard || straggler->cause)
            straggler_add(arena, reply, straggler);
    }
    if (survey->spans_nodes)
        check_adapters(arena, node, causes, reply);
}

void stragglers_find(struct read_context context, const struct filter *filter, Pb__JobOutput *reply)
{
    struct survey survey = {.arena = context.arena, .nodes = cluster_nodes(context.cluster)};
    gather(&survey, context, filter, reply->total->gpus);
    struct laggards laggards = laggards_find(survey.arena, survey.runners, survey.count);
    for (size_t first = 0, end, n_read = 0; first < survey.count && !reply->more_stragglers;
         first = end) {
        const struct runner *runners = &survey.runners[first];
        for (end = first; end < survey.count && survey.runners[end].node == runners->node; end++)
            continue;
        const struct node_health *health = &survey.nodes.items[runners->node]->health;
        if ((laggards.count && laggards.items->runner->node == runners->node) ||
            ((health->degraded.size || health->odd.size) && n_read++ < MOST_NODES_READ))
            check_node(&survey, runners, end - first, &laggards, reply);
    }

    /* Tasks of one GPU each wait for nobody. */
    bool has_peers = survey.count > 1 && survey.runners[0].team == survey.runners[1].team;
    if (has_peers && survey.n_spinning == reply->total->gpus && !reply->gpus_unknown &&
        !filter->nodes && !filter->labels)
        reply->stuck = arena_printf(
            survey.arena,
            "all %zu GPUs have been at 100%% on about %u of %u W for %s, which is how a stuck collective looks",
            survey.count, (unsigned)(survey.watts / survey.count),
            (unsigned)(survey.limit_watts / survey.count),
            format_duration_ms(survey.arena, survey.shortest_spin_ms));
}
