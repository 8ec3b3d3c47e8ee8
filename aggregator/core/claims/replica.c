#include "core/claims/replica.h"

#include "base/text.h"
#include "core/claims/keep.h"
#include "core/claims/lease.h"
#include "core/claims/queue.h"
#include "core/claims/recovery.h"
#include "core/claims/silence_store.h"
#include "wire/decode.h"

struct taking {
    struct claim_service *service;
    bool whole;
    struct claim_changes *changes;
    mono_ns now;
    struct error *err;
};

static void drop_waiter(struct claim_service *service, struct waiter *waiter)
{
    if (waiter)
        queue_remove(service, waiter);
}

static void drop(const struct taking *taking, const char *key)
{
    struct claim_service *service = taking->service;
    struct claim *claim = claim_table_find(&service->table, text_or(text_after(key, "claim/"), ""));
    const struct silence *silence =
        silences_find(cluster_silences(service->cluster), text_after(key, "silence/"));
    struct owner *owner = owners_find(service->owners, text_or(text_after(key, "owner/"), ""));
    uint64_t number;
    if (claim) {
        lease_drop_copy(service, claim, taking->changes);
    } else if (silence) {
        cluster_unsilence(service->cluster, silence);
    } else if (owner) {
        owner->changed_at = 0;
        owners_drop_if_unused(&service->owners, owner);
    } else if (text_after(key, "disabled/")) {
        claim_service_apply_disabled(
            service, (struct disabled_target){.target = (char *)text_after(key, "disabled/")});
    } else if (text_to_u64(text_after(key, "waiter/"), 10, &number)) {
        drop_waiter(service, queue_find(&service->queue, number));
    }
}

static bool take_waiter(const struct taking *taking, const Pb__StoredWaiter *record)
{
    struct claim_service *service = taking->service;
    struct waiter *waiter = queue_find(&service->queue, record->number);
    if (waiter) {
        PB_COPY(waiter->record, record, passes);
        queue_start_over(&service->queue);
        return true;
    }
    if (record->owner && record->key)
        drop_waiter(service, queue_find_by_key(&service->queue, record->owner, record->key));
    return queue_restore(service, record, taking->now, taking->err);
}

static void take_release(struct claim_service *service, const Pb__StoredRelease *release)
{
    claim_service_keep_release(service, release);
    struct claim *claim = claim_table_find(&service->table, text_or(release->id, ""));
    if (claim) {
        claim->released = true;
        claim->author = arena_strdup(claim->arena, release->by);
    }
}

static bool take(const struct taking *taking, const char *name, const Pb__Stored *stored)
{
    struct claim_service *service = taking->service;
    switch (stored->value_case) {
    case PB__STORED__VALUE_CLAIM:
        return lease_take_copy(service, stored->claim, taking->whole, taking->changes, taking->now,
                               taking->err);
    case PB__STORED__VALUE_FENCE:
        service->table.fence =
            stored->fence > service->table.fence ? stored->fence : service->table.fence;
        service->replica.lease_clock_ms = stored->lease_clock_ms & MAX_CLOCK_MS;
        service->replica.recovery_ms = stored->recovery_ms;
        return true;
    case PB__STORED__VALUE_DISABLED:
        claim_service_apply_disabled(
            service,
            (struct disabled_target){(char *)name, stored->disabled, PB_STRINGS(stored, cards)});
        return true;
    case PB__STORED__VALUE_SILENCE:
        return silence_store_restore(service, stored->silence, taking->err);
    case PB__STORED__VALUE_WAITER:
        return take_waiter(taking, stored->waiter);
    case PB__STORED__VALUE_OWNER:
        queue_restore_owner(service, name, stored->owner);
        queue_start_over(&service->queue);
        return true;
    case PB__STORED__VALUE_RELEASE:
        take_release(service, stored->release);
        return true;
    default:
        return FAIL(taking->err, ERR_INVALID, "it is of no known kind");
    }
}

/* Claims stay for now, so that the holders of those that are still stored do not end. */
static void forget_all_but_claims(struct claim_service *service)
{
    AUTO(arena) arena = arena_new();
    while (service->queue.waiters)
        queue_remove(service, service->queue.waiters);
    for (struct owner *owner = service->owners, *next; owner; owner = next) {
        next = owner->hh.next;
        owner->changed_at = 0;
        owners_drop_if_unused(&service->owners, owner);
    }
    struct disabled_list disabled = cluster_all_disabled(service->cluster, arena);
    for (size_t i = 0; i < disabled.count; i++)
        claim_service_apply_disabled(
            service,
            (struct disabled_target){.target = arena_strdup(arena, disabled.items[i].target)});
    for (const struct silences *all = cluster_silences(service->cluster); all->count;)
        cluster_unsilence(service->cluster, all->items[0]);
    for (struct claim *claim = service->table.claims; claim; claim = claim->hh.next)
        claim->copied = false;
    memset(service->releases, 0, sizeof(service->releases));
    service->table.fence = service->n_releases = 0;
    service->replica.lease_clock_ms = service->replica.recovery_ms = 0;
    write_queue_clear(&service->writes);
}

static bool take_record(const struct taking *taking, struct arena *scratch,
                        struct store_record record)
{
    const char *slash = strchr(record.key, '/');
    if (!record.value.data) {
        drop(taking, record.key);
        write_queue_cancel(&taking->service->writes, record.key);
        return true;
    }
    write_queue_cancel(&taking->service->writes, record.key);
    arena_reset(scratch);
    const Pb__Stored *stored =
        message_decode(scratch, &pb__stored__descriptor, record.value, &reply_limits, taking->err);
    return (stored && take(taking, slash ? slash + 1 : "", stored)) ||
           FAIL_WITHIN(taking->err, "the record %.200s", record.key);
}

bool replica_take(struct claim_service *service, struct store_records records, bool whole,
                  struct claim_changes *changes, mono_ns now, struct error *err)
{
    AUTO(arena) scratch = arena_new();
    const struct taking taking = {service, whole, changes, now, err};
    if (whole) {
        replica_mark(service, now);
        forget_all_but_claims(service);
    }
    bool taken = whole || service->replica.has_copy;
    for (size_t i = 0; taken && i < records.count; i++)
        taken = take_record(&taking, scratch, records.items[i]);
    for (struct claim *claim = service->table.claims, *next; taken && whole && claim;
         claim = next) {
        next = claim->hh.next;
        if (!claim->copied)
            lease_drop_copy(service, claim, changes);
    }
    if (whole && changes->count)
        cluster_update_all(service->cluster);
    claim_table_sort(&service->table);
    service->replica.has_copy = taken;
    service->replica.had_copy |= taken;
    service->replica.stored_fence = service->table.fence;
    if (whole)
        service->replica.copied_at = now;
    return taken;
}

void replica_lead(struct claim_service *service, uint64_t unix_ms, mono_ns now)
{
    struct replica *replica = &service->replica;
    struct store_mark mark = replica_mark(service, now);
    mark.lease_clock_ms = replica->lease_clock_ms;
    mark.recovery_ms = replica->recovery_ms;
    service->clock_offset = (mono_ns)replica->lease_clock_ms * MILLISECOND - now;
    replica->leading = true;
    bool was_recovering = service->alloc->recovering;
    recovery_start(service, mark, unix_ms, now);
    if (service->alloc->recovering != was_recovering)
        cluster_update_all(service->cluster);
    keep_start_over(service);
}

void replica_step_down(struct claim_service *service, mono_ns now)
{
    replica_mark(service, now);
    service->replica.leading = service->replica.has_copy = false;
    service->recovery.until = 0;
    free(TAKE(service->store_failure));
    write_queue_clear(&service->writes);
    for (size_t i = 0; i < service->queue.count; i++)
        queue_wake(&service->queue, service->queue.order[i], now);
}

/* After a restore it can be seconds until a leader says that claims are missing. */
static bool copy_lacks_claims(const struct replica *replica, mono_ns now)
{
    return replica->recovery_ms ||
           (replica->has_copy && replica->stored_fence < replica->mark.fence &&
            (uint64_t)((now - replica->copied_at) / MILLISECOND) < replica->mark.return_ms);
}

void replica_review(struct claim_service *service, mono_ns now)
{
    const struct replica *replica = &service->replica;
    if (!replica->shared)
        return;
    const struct leadership *news = &replica->leadership;
    struct alloc *alloc = service->alloc;
    bool in_doubt =
        !replica->has_copy || now >= (replica->leading ? news->leads_until : news->copy_until);
    bool recovering = replica->leading ? alloc->recovering : copy_lacks_claims(replica, now);
    bool several = news->n_candidates > 1;
    if (in_doubt == alloc->claims_in_doubt && recovering == alloc->recovering &&
        several == alloc->several_aggregators && news->store_id == cluster_epoch(service->cluster))
        return;
    alloc->claims_in_doubt = in_doubt;
    alloc->recovering = recovering;
    alloc->several_aggregators = several;
    cluster_set_epoch(service->cluster, news->store_id);
    cluster_update_all(service->cluster);
}

struct store_mark replica_mark(struct claim_service *service, mono_ns now)
{
    struct replica *replica = &service->replica;
    if (replica->has_copy && replica->stored_fence >= replica->mark.fence)
        replica->mark = (struct store_mark){.fence = replica->stored_fence,
                                            .return_ms = recovery_mark(service, now).return_ms};
    return replica->mark;
}
