#include "core/placement/forecast.h"

#include "core/alloc/alloc.h"
#include "core/placement/select_gpus.h"

/* Takes the holders that have ended by `at` off a copy of a GPU. Returns when the next one ends. */
static mono_ns end_holders(struct gpu *gpu, mono_ns at)
{
    mono_ns next = ALLOC_NEVER;
    for (const struct holder *holder = gpu->holders; holder < gpu->holders + gpu->n_holders;
         holder++) {
        mono_ns ends_by = holder->ends_by ? holder->ends_by : ALLOC_NEVER;
        if (ends_by > at) {
            next = earliest(next, ends_by);
            continue;
        }
        if (!holder->shares)
            gpu->facts.held_whole = false;
        else if (holder->shares <= gpu->facts.shares_used)
            gpu->facts.shares_used -= holder->shares;
        if (!gpu_is_held(gpu)) {
            gpu->facts.use.in_use = false;
            gpu->busy_percent = 0;
            gpu->memory_used_bytes = 0;
        }
    }
    return next;
}

/* `gpus` is room for a copy of the node's. Times from `limit` on are not tried. */
static mono_ns gpus_free_at(struct read_context context, const struct gres_request *gres,
                            const struct node *node, struct gpu *gpus, mono_ns limit)
{
    struct node later = *node;
    later.gpus = gpus;
    struct node_status status = read_context_status(context, node);
    status.node = &later;
    status.blocked = PB__REASON__REASON_UNSPECIFIED;
    for (mono_ns at = context.now, next; at < limit; at = next) {
        next = ALLOC_NEVER;
        for (size_t i = 0; i < node->n_gpus; i++) {
            gpus[i] = node->gpus[i];
            next = earliest(next, end_holders(&gpus[i], at));
        }
        struct gpu_selection selection;
        select_gpus(&later, &status, gres, &selection);
        if (!selection.refusal)
            return at;
    }
    return ALLOC_NEVER;
}

/* It is not known which job has how many CPUs or how much memory, so if those are short now, all
 * the node's jobs are waited for. */
static mono_ns rest_free_at(const struct gres_request *gres, const struct node *node, mono_ns at)
{
    for (bool emptied = false; at != ALLOC_NEVER;) {
        struct job_obstacle obstacle = alloc_find_obstacle(node, &gres->needs, at, emptied);
        if (!obstacle.word)
            break;
        if (obstacle.until > at) {
            at = obstacle.until;
        } else if (emptied || obstacle.kind >= OBSTACLE_COMPLETING) {
            at = ALLOC_NEVER; /* No time limit says when this ends. */
        } else {
            mono_ns last = alloc_jobs_end_by(node);
            at = last > at ? last : at;
            emptied = true;
        }
    }
    return at;
}

/* A quick test that rules out most nodes once a few have been tried. */
static bool stays_too_full(const struct gres_request *gres, const struct node_summary *node,
                           mono_ns until)
{
    size_t held = 0, last = SIZE_MAX;
    for (size_t i = 0; !gres->kind && i < node->n_holders; i++) {
        const struct holder_summary *holder = &node->holders[i];
        if (holder->gpu != last && (!holder->ends_by || holder->ends_by >= until)) {
            last = holder->gpu;
            held++;
        }
    }
    return held + gres->needs.gpus > node->n_gpus;
}

static int compare_times(const void *a, const void *b)
{
    return COMPARE(*(const mono_ns *)a, *(const mono_ns *)b);
}

mono_ns forecast_room(struct read_context context, const struct gres_request *gres,
                      struct node *const *nodes, size_t count, size_t wanted)
{
    if (count < wanted)
        return ALLOC_NEVER;
    struct gres_request anywhere = *gres;
    anywhere.near = false;
    struct gpu *gpus = arena_alloc_raw(context.arena, MAX_DEVICES * sizeof(*gpus));
    /* Only the earliest `wanted` matter, so later ones are dropped whenever the list is full. */
    mono_ns *times = arena_alloc(context.arena, 2 * wanted * sizeof(*times)), limit = ALLOC_NEVER;
    size_t n_times = 0;
    struct node_list all = cluster_nodes_unsorted(context.cluster);
    for (size_t n = 0; n < count; n++) {
        size_t position = nodes[n]->position;
        node_list_prefetch_holders(all, position);
        mono_ns at = stays_too_full(gres, &all.summaries[position], limit)
                         ? ALLOC_NEVER
                         : rest_free_at(gres, nodes[n],
                                        gpus_free_at(context, &anywhere, nodes[n], gpus, limit));
        if (at < limit)
            times[n_times++] = at;
        if (n_times == 2 * wanted || (n + 1 == count && n_times >= wanted)) {
            sort(times, n_times, sizeof(*times), compare_times);
            n_times = wanted;
            limit = times[wanted - 1];
        }
    }
    return limit;
}
