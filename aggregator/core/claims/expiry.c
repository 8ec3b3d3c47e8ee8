#include "core/claims/expiry.h"

#include "core/claims/lease.h"
#include "core/claims/queue.h"

#define EXPIRY_STEP (50 * MILLISECOND) /* Leases are looked through at most this often. */
#define STALL SECOND
#define CLOCK_SAVE_STEP MINUTE

/* A short lease can run out before its node counts as stale, so one missed report is enough. */
static bool is_silence(const struct node *node, mono_ns gap)
{
    return gap > 2 * (mono_ns)node->interval_ms * MILLISECOND;
}

static void lapse(struct claim_service *service, struct claim *claim, mono_ns now)
{
    AUTO(arena) arena = arena_new();
    const Pb__Claim *terms = claim->record->claim;
    bool *silent = arena_alloc(arena, terms->n_places * sizeof(*silent));
    size_t n_silent = 0;
    for (size_t i = 0; i < terms->n_places; i++) {
        const struct node *node = cluster_find(service->cluster, terms->places[i]->node);
        silent[i] = node && (node->restored || is_silence(node, now - node->sampled_at));
        n_silent += silent[i];
    }
    if (!n_silent)
        lease_end(service, claim);
    else if (n_silent < terms->n_places)
        lease_trim(service, claim, silent);
}

void expiry_end_overdue(struct claim_service *service, mono_ns now)
{
    service->next_expiry_at = INT64_MAX;
    for (struct claim *claim = service->table.claims; claim; claim = claim->hh.next) {
        if (!claim->batch && !claim->end_batch && claim->expires_at <= now)
            lapse(service, claim, now);
        service->next_expiry_at = earliest(service->next_expiry_at, claim->expires_at);
    }
    if (service->next_expiry_at < now + EXPIRY_STEP)
        service->next_expiry_at = now + EXPIRY_STEP;
}

void expiry_tick(struct claim_service *service, mono_ns now)
{
    mono_ns stalled = now - service->ticked_at > STALL ? now - service->ticked_at : 0;
    service->ticked_at = now;
    service->clock_offset -= stalled;
    for (struct claim *claim = service->table.claims; stalled && claim; claim = claim->hh.next)
        claim->expires_at += stalled;
    if (service->recovery.until)
        service->recovery.until += stalled;
    queue_tick(service, stalled, now);
    if (now >= service->next_expiry_at)
        expiry_end_overdue(service, now);
    if (service->table.claims && now - service->clock_saved_at > CLOCK_SAVE_STEP)
        claim_service_save_counters(service, now);
}

void expiry_take_load(struct claim_service *service, const struct node *node, mono_ns now)
{
    mono_ns gap = node->sample_gap;
    if (!is_silence(node, gap) && !node->was_restored)
        return;
    bool was_stale =
        node->was_restored ||
        gap / MILLISECOND >
            (mono_ns)(cluster_policy(service->cluster)->stale_intervals * node->interval_ms);
    struct grant_list grants = grants_of_node(service->grants, node->name);
    for (size_t i = 0; i < grants.count; i++) {
        struct claim *claim = claim_table_find(&service->table, grants.items[i].terms->id);
        bool overdue = claim->expires_at <= now;
        mono_ns at = now + (mono_ns)claim->record->claim->ttl_ms * MILLISECOND;
        /* Only a lease that ran out starts anew, or a flapping node would keep a dead owner's. */
        if (!overdue || !was_stale)
            at = earliest(at, claim->expires_at + (is_silence(node, gap) ? gap : 0));
        if (at > claim->expires_at && !claim_is_ending(claim))
            lease_set_deadline(service, claim, at);
    }
}
