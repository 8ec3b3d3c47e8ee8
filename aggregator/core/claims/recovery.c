#include "core/claims/recovery.h"

#include "core/claims/lease.h"
#include "core/claims/queue.h"
#include "core/claims/silence_store.h"
#include "core/cluster/known_nodes.h"

/* `run` renews more often than this, and several times in each lease. */
#define LONGEST_RECOVERY_MS 30000

/* No clock or client raises the fence past this, which leaves it within the 53 bits of JSON. */
#define HIGHEST_FENCE_FLOOR (UINT64_C(1) << 52)

static void raise_fence(struct claim_service *service, uint64_t floor)
{
    if (floor > service->table.fence && floor < HIGHEST_FENCE_FLOOR)
        service->table.fence = floor;
}

static uint64_t capped(uint64_t ms)
{
    return ms < LONGEST_RECOVERY_MS ? ms : LONGEST_RECOVERY_MS;
}

static void recover_for(struct recovery *recovery, uint64_t ms)
{
    mono_ns until = recovery->started_at + (mono_ns)capped(ms) * MILLISECOND;
    if (ms && until > recovery->until)
        recovery->until = until;
}

void recovery_start(struct claim_service *service, struct store_mark mark, uint64_t unix_ms,
                    mono_ns now)
{
    struct recovery *recovery = &service->recovery;
    bool went_back = mark.fence > service->table.fence;
    *recovery = (struct recovery){.started_at = now, .stored_fence = service->table.fence};
    recover_for(recovery, mark.recovery_ms);
    recover_for(recovery, went_back ? mark.return_ms : 0);

    /* Fewer than a million claims are granted in a second, so the time of day in microseconds is
     * above every fence even if nothing is left of the state folder. */
    raise_fence(service, mark.fence);
    raise_fence(service, unix_ms * 1000);
    recovery->first_fence = service->table.fence;

    /* The mark has the lease clock more exactly than the store, if they belong together. */
    uint64_t ahead_ms = mark.lease_clock_ms - claim_service_clock_ms(service, now);
    if (!went_back && ahead_ms < 2 * MINUTE / MILLISECOND)
        service->clock_offset += (mono_ns)ahead_ms * MILLISECOND;
    service->unix_offset = (int64_t)unix_ms * MILLISECOND - now;
    service->ticked_at = now;
    service->alloc->recovering = recovery->until != 0;
    lease_resume_all(service, now);
    queue_resume(service, now);
    /* This also shows at once whether the store can be written. */
    claim_service_save_counters(service, now);
}

void recovery_tick(struct claim_service *service, mono_ns now)
{
    if (now >= service->recovery.until)
        service->recovery.until = 0;
    if (service->alloc->recovering != (service->recovery.until != 0)) {
        claim_service_save_counters(service, now);
        service->alloc->recovering = service->recovery.until != 0;
        cluster_update_all(service->cluster);
    }
}

bool recovery_lacks(const struct claim_service *service, const Pb__Claim *claim)
{
    return claim->fence > service->recovery.stored_fence &&
           (claim->fence <= service->recovery.first_fence || claim->fence > service->table.fence);
}

void recovery_take_lost(struct claim_service *service, const Pb__Claim *lost, mono_ns now)
{
    if (recovery_lacks(service, lost))
        recover_for(&service->recovery, lost->ttl_ms);
    recovery_tick(service, now);
    if (lost->fence > service->table.fence) {
        raise_fence(service, lost->fence);
        claim_service_save_counters(service, now);
    }
}

struct store_mark recovery_mark(const struct claim_service *service, mono_ns now)
{
    struct store_mark mark = {.fence = service->table.fence,
                              .lease_clock_ms = claim_service_clock_ms(service, now)};
    for (const struct claim *claim = service->table.claims;
         claim && mark.return_ms < LONGEST_RECOVERY_MS; claim = claim->hh.next)
        if (!claim_is_ending(claim) && claim->record->claim->ttl_ms > mark.return_ms)
            mark.return_ms = capped(claim->record->claim->ttl_ms);
    if (service->recovery.until > now)
        mark.recovery_ms = (uint64_t)((service->recovery.until - now) / MILLISECOND);
    return mark;
}

static void save_promises(struct claim_service *service)
{
    AUTO(arena) arena = arena_new();
    for (const struct claim *claim = service->table.claims; claim; claim = claim->hh.next)
        lease_save(service, claim);
    queue_save_all(service);
    silence_store_save_all(service);
    struct disabled_list disabled = cluster_all_disabled(service->cluster, arena);
    for (size_t i = 0; i < disabled.count; i++)
        claim_service_save_disabled(service, disabled.items[i]);
}

void recovery_save_all(struct claim_service *service, mono_ns now)
{
    claim_service_save_listening_clock(service, now);
    if (!service->replica.shared)
        save_promises(service);
    struct node_list nodes = cluster_nodes_unsorted(service->cluster);
    for (size_t i = 0; i < nodes.count; i++) {
        Pb__StoredNode record = known_nodes_record(nodes.items[i]);
        write_queue_put(service->local_writes, nodes.items[i]->name, &STORED(NODE, node, &record));
    }
}
