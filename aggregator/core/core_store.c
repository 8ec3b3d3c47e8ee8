/* The part of the core's door that leads to the stores. */
#include "core/core.h"

#include "base/text.h"
#include "core/alloc/twins.h"
#include "core/claims/keep.h"
#include "core/claims/lease.h"
#include "core/claims/queue.h"
#include "core/claims/recovery.h"
#include "core/claims/replica.h"
#include "core/claims/silence_store.h"
#include "core/cluster/known_nodes.h"
#include "core/parts.h"
#include "core/query/leader.h"
#include "wire/decode.h"

bool core_is_promise(const char *key)
{
    return text_after(key, "claim/") || text_after(key, "disabled/") || text_after(key, "silence/");
}

static bool restore_node(struct core *core, const char *name, const Pb__StoredNode *stored,
                         mono_ns now, struct error *err)
{
    /* A node that has been renamed is deleted, and comes back under its new name. */
    if (stored->inventory && stored->inventory->node &&
        node_rename_note(&core->renames, core->cluster, name, stored->inventory->node))
        return write_queue_delete(core->claims.local_writes, PB__STORED__VALUE_NODE, name);
    return known_nodes_restore(core->cluster, core->scratch, stored, now, err);
}

bool core_restore(struct core *core, const char *key, struct bytes value, mono_ns now,
                  struct error *err)
{
    struct claim_service *claims = &core->claims;
    if (claims->replica.shared && core_is_promise(key))
        return FAIL(err, ERR_REFUSED,
                    "with etcd, this would be forgotten; run 'gpuroll-aggregator move-store etcd'");
    arena_reset(core->scratch);
    const Pb__Stored *stored =
        message_decode(core->scratch, &pb__stored__descriptor, value, &reply_limits, err);
    const char *slash = strchr(key, '/');
    if (!stored)
        return false;
    switch (slash ? stored->value_case : PB__STORED__VALUE__NOT_SET) {
    case PB__STORED__VALUE_CLAIM:
        return lease_restore(claims, stored->claim, err);
    case PB__STORED__VALUE_FENCE:
        if (stored->fence > claims->table.fence)
            claims->table.fence = stored->fence;
        claims->clock_offset = (mono_ns)(stored->lease_clock_ms & MAX_CLOCK_MS) * MILLISECOND - now;
        claims->listening_clock =
            (mono_ns)(stored->listening_clock_ms & MAX_CLOCK_MS) * MILLISECOND;
        return true;
    case PB__STORED__VALUE_DISABLED:
        claim_service_apply_disabled(claims,
                                     (struct disabled_target){(char *)slash + 1, stored->disabled,
                                                              PB_STRINGS(stored, cards)});
        return true;
    case PB__STORED__VALUE_SILENCE:
        return silence_store_restore(claims, stored->silence, err);
    case PB__STORED__VALUE_NODE:
        return restore_node(core, slash + 1, stored->node, now, err);
    case PB__STORED__VALUE_WAITER:
        return queue_restore(claims, stored->waiter, now, err);
    case PB__STORED__VALUE_OWNER:
        queue_restore_owner(claims, slash + 1, stored->owner);
        return true;
    default:
        return FAIL(err, ERR_INVALID, "it is of no known kind");
    }
}

bool core_discard_stored(struct core *core, const char *key)
{
    const char *name = text_after(key, "node/");
    return name && write_queue_delete(core->claims.local_writes, PB__STORED__VALUE_NODE, name);
}

static void follow_all_cards(struct core *core)
{
    struct node_list nodes = cluster_nodes_unsorted(core->cluster);
    for (size_t i = 0; i < nodes.count; i++) {
        node_rename_follow_cards(&core->claims, nodes.items[i]);
        twins_watch(&core->alloc, nodes.items[i]);
    }
}

void core_restored(struct core *core, struct store_mark mark, uint64_t unix_ms, mono_ns now)
{
    struct claim_service *claims = &core->claims;
    core_set_time_of_day(core, unix_ms, now);
    if (claims->replica.shared) {
        claims->replica.mark = mark;
        claims->unix_offset = (int64_t)unix_ms * MILLISECOND - now;
    } else {
        recovery_start(claims, mark, unix_ms, now);
        node_rename_apply(&core->renames, claims);
    }
    cluster_update_all(core->cluster);
    follow_all_cards(core);
}

struct store_mark core_store_mark(struct core *core, mono_ns now)
{
    return core->claims.replica.shared ? replica_mark(&core->claims, now)
                                       : recovery_mark(&core->claims, now);
}

void core_rewrite_store(struct core *core, mono_ns now)
{
    write_queue_finish(core->claims.local_writes, false);
    recovery_save_all(&core->claims, now);
}

const struct write *core_start_writes(struct core *core)
{
    return write_queue_start(core->claims.local_writes);
}

static void note_failure(char **noted, const char *failure)
{
    free(*noted);
    *noted = failure ? text_clean(xstrdup(failure)) : NULL;
}

static void publish(struct core *core, struct claim_changes changes, mono_ns now)
{
    keep_review(&core->claims, now);
    change_feed_review_claims(core->feed, changes, now);
    change_feed_review_urgent(core->feed, now);
}

static uint64_t settle_claims(struct core *core, const char *failure, mono_ns now)
{
    struct claim_service *claims = &core->claims;
    note_failure(&claims->store_failure, failure);
    arena_reset(core->scratch);
    struct claim_changes changes = {.arena = core->scratch};
    lease_settle(claims, !failure, &changes, now);
    write_queue_finish(&claims->writes, !failure);
    publish(core, changes, now);
    if (!failure)
        change_feed_note_stored(core->feed, claims->writes.started);
    return claims->writes.started;
}

uint64_t core_finish_writes(struct core *core, const char *failure, mono_ns now)
{
    struct replica *replica = &core->claims.replica;
    if (!replica->shared)
        return settle_claims(core, failure, now);
    note_failure(&replica->local_failure, failure);
    write_queue_finish(&replica->local_writes, !failure);
    return 0;
}

const struct write *core_start_shared_writes(struct core *core)
{
    const struct write *batch = write_queue_start(&core->claims.writes);
    if (batch)
        core->claims.replica.fence_in_flight = core->claims.table.fence;
    return batch;
}

uint64_t core_finish_shared_writes(struct core *core, const char *failure, mono_ns now)
{
    if (!failure)
        core->claims.replica.stored_fence = core->claims.replica.fence_in_flight;
    return settle_claims(core, failure, now);
}

const char *core_store_failure(const struct core *core)
{
    return core->claims.store_failure;
}

void core_set_leadership(struct core *core, const struct leadership *leadership, mono_ns now)
{
    core->claims.replica.leadership = *leadership;
    replica_review(&core->claims, now);
}

bool core_take_records(struct core *core, struct store_records records, bool whole, mono_ns now,
                       struct error *err)
{
    arena_reset(core->scratch);
    struct claim_changes changes = {.arena = core->scratch};
    bool first = !core->claims.replica.had_copy;
    bool taken = replica_take(&core->claims, records, whole, &changes, now, err);
    if (taken && whole) {
        node_rename_apply(&core->renames, &core->claims);
        follow_all_cards(core);
    }
    changes.count = first ? 0 : changes.count; /* Those claims were not made just now. */
    publish(core, changes, now);
    return taken;
}

void core_lead(struct core *core, uint64_t unix_ms, mono_ns now)
{
    replica_lead(&core->claims, unix_ms, now);
    replica_review(&core->claims, now);
}

void core_step_down(struct core *core, mono_ns now)
{
    replica_step_down(&core->claims, now);
    replica_review(&core->claims, now);
}

Pb__Reply *core_refuse_as_follower(const struct core *core, struct arena *arena, mono_ns now)
{
    return leader_refuse(&core->claims, arena, now);
}

mono_ns core_acts_until(const struct core *core)
{
    return claim_service_leads_until(&core->claims);
}
