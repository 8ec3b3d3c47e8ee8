#include "core/placement/once_released.h"

#include "core/placement/select_gpus.h"

#define LONG_OCCUPIED (10 * MINUTE)
#define ROUND_TRIP_MS                                                                              \
    100 /* A report is about this old when a waiter that it has woken asks again. */

static void release(struct gpu *gpu, mono_ns sampled_at)
{
    struct gpu_facts *facts = &gpu->facts;
    if (gpu_is_held_for_its_use(gpu) || !facts->use.in_use ||
        sampled_at - gpu->in_use_since < LONG_OCCUPIED ||
        (gpu->held_at && sampled_at - gpu->held_at < LONG_OCCUPIED)) {
        /* What the driver itself takes of a free GPU stays taken. */
        if (facts->use.in_use || gpu_is_held(gpu))
            gpu->memory_used_bytes = 0;
        facts->use.in_use = false;
        gpu->busy_percent = 0;
    } else if (facts->booked_bytes) {
        gpu->memory_used_bytes = 0;
        for (size_t i = 0; i < gpu->n_unclaimed; i++)
            gpu->memory_used_bytes += gpu->unclaimed[i].memory_bytes;
    }
    facts->held_whole = facts->planned_whole = facts->foreign_process = false;
    facts->shares_used = facts->shares_planned = 0;
    facts->booked_bytes = facts->booked_bytes_planned = 0;
    facts->kept_for = 0;
    gpu->n_holders = 0;
}

const char *once_released_refusal(const struct node *node, const struct node_status *status,
                                  const struct gres_request *gres, bool *usable)
{
    struct node later = *node;
    later.facts.allocation.recovering = false;
    later.gpus = xrealloc(NULL, node->n_gpus * sizeof(*later.gpus) + 1);
    for (size_t i = 0; i < node->n_gpus; i++) {
        later.gpus[i] = node->gpus[i];
        release(&later.gpus[i], node->sampled_at);
    }
    struct node_status then = *status;
    then.node = &later;
    then.age_ms = ROUND_TRIP_MS;
    struct gres_request anywhere = *gres;
    anywhere.near = false;

    struct gpu_selection selection;
    select_gpus(&later, &then, &anywhere, &selection);
    if (!selection.refusal)
        select_gpus_mark_usable(&later, &then, &anywhere, usable);
    free(later.gpus);
    return selection.never ? NEVER_FITS : selection.refusal;
}
