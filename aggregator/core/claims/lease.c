#include "core/claims/lease.h"
#include "core/claims/queue.h"

#include "base/text.h"
#include "core/alloc/twins.h"
#include "core/cluster/hash.h"
#include "wire/decode.h"

#include <inttypes.h>

/* A renewal writes its deadline this far ahead, so that the next ones need not be written. A lease
 * that is no longer than this simply starts anew at a restart. */
#define SMALLEST_JUMP (2 * SECOND)
#define WRITE_AHEAD MINUTE
#define ID_DIGITS 12

bool lease_is_id(const char *text)
{
    const char *digits = text_after(text, "c");
    return digits && strspn(digits, "0123456789abcdef") == ID_DIGITS && !digits[ID_DIGITS];
}

static mono_ns ttl_of(const struct claim *claim)
{
    return (mono_ns)claim->record->claim->ttl_ms * MILLISECOND;
}

static void update_nodes(struct claim_service *service, const Pb__Claim *terms)
{
    for (size_t i = 0; i < terms->n_places; i++)
        cluster_update_urgently(service->cluster, terms->places[i]->node);
}

/* Counts the claim towards what its owner holds. */
static void set_weight(struct claim_service *service, struct claim *claim, uint64_t weight)
{
    if (!claim->owner) {
        claim->owner = owners_find_or_add(&service->owners, claim->record->claim->owner);
        claim->owner->n_claims++;
    }
    claim->owner->held += weight - claim->weight;
    claim->weight = weight;
}

static void change_weight(struct claim_service *service, struct claim *claim, uint64_t weight)
{
    bool changes = weight != claim->weight;
    set_weight(service, claim, weight);
    if (changes)
        queue_note_holding(service, claim->owner);
}

static void watch_cards(struct claim_service *service, const Pb__StoredClaim *record)
{
    for (size_t p = 0; p < record->n_places; p++)
        twins_watch_place(service->alloc, record->claim->places[p], record->places[p]);
}

/* Makes the nodes show `record` in place of what the claim had. */
static void apply(struct claim_service *service, struct claim *claim, Pb__StoredClaim *record)
{
    const Pb__Claim *before = claim->record->claim;
    grants_remove(service->grants, before);
    claim->record = record;
    change_weight(service, claim, owners_weigh(record));
    grants_add(service->grants, record, claim->granted_at, claim->batch != 0);
    update_nodes(service, before);
}

/* The caller then frees the claim's arena. */
static void withdraw(struct claim_service *service, struct claim *claim)
{
    claim_table_remove(&service->table, claim);
    change_weight(service, claim, 0);
    claim->owner->n_claims--;
    owners_drop_if_unused(&service->owners, claim->owner);
    grants_remove(service->grants, claim->record->claim);
    update_nodes(service, claim->record->claim);
}

/* What the store has, or is about to have. */
static Pb__StoredClaim *stored_form(const struct claim *claim)
{
    return claim->remainder ? claim->remainder : claim->record;
}

uint64_t lease_save(struct claim_service *service, const struct claim *claim)
{
    const char *id = claim->record->claim->id;
    return claim_is_ending(claim)
               ? write_queue_delete(&service->writes, PB__STORED__VALUE_CLAIM, id)
               : write_queue_put(&service->writes, id, &STORED(CLAIM, claim, stored_form(claim)));
}

static uint64_t time_of_day_ms(const struct claim_service *service, mono_ns at)
{
    int64_t time = at + service->unix_offset + service->clock_jump;
    return time > 0 ? (uint64_t)(time / MILLISECOND) : 0;
}

void lease_follow_clock(struct claim_service *service, int64_t unix_ms, mono_ns now)
{
    int64_t jump = unix_ms * MILLISECOND - now - service->unix_offset;
    if (llabs(jump - service->clock_jump) < SMALLEST_JUMP)
        return;
    service->clock_jump = jump;
    for (struct claim *claim = service->table.claims; claim; claim = claim->hh.next) {
        if (claim_is_ending(claim))
            continue;
        PB_SET(stored_form(claim), granted_unix_ms, time_of_day_ms(service, claim->granted_at));
        lease_save(service, claim);
    }
}

static void expire_at(struct claim_service *service, struct claim *claim, mono_ns at)
{
    claim->expires_at = at;
    service->next_expiry_at = earliest(service->next_expiry_at, at);
}

static void save_deadline(struct claim_service *service, struct claim *claim, mono_ns at)
{
    PB_SET(stored_form(claim), deadline_ms, claim_service_clock_ms(service, at));
    claim->lease_batch = lease_save(service, claim);
    claim_service_save_counters(service, service->ticked_at);
}

void lease_set_deadline(struct claim_service *service, struct claim *claim, mono_ns at)
{
    expire_at(service, claim, at);
    if (ttl_of(claim) > WRITE_AHEAD &&
        claim_service_clock_ms(service, at) > stored_form(claim)->deadline_ms)
        save_deadline(service, claim, at + WRITE_AHEAD);
}

static uint64_t renew_until(struct claim_service *service, struct claim *claim, mono_ns at)
{
    claim->renewed = true;
    lease_set_deadline(service, claim, at);
    /* A batch that has failed is tried again as part of the next. */
    if (claim->lease_batch && claim->lease_batch <= service->writes.started)
        claim->lease_batch = lease_save(service, claim);
    return claim->lease_batch;
}

uint64_t lease_renew(struct claim_service *service, struct claim *claim, uint64_t ttl_ms,
                     mono_ns now)
{
    mono_ns at = now + (mono_ns)ttl_ms * MILLISECOND;
    if (ttl_ms != claim->record->claim->ttl_ms) {
        claim->record->claim->ttl_ms = stored_form(claim)->claim->ttl_ms = ttl_ms;
        claim->ttl_unsaved = true;
        save_deadline(service, claim, at);
    }
    return renew_until(service, claim, at);
}

uint64_t lease_keep_alive(struct claim_service *service, struct claim *claim, uint64_t at_least_ms,
                          mono_ns now)
{
    mono_ns at =
        now + (at_least_ms < claim->record->claim->ttl_ms ? (mono_ns)at_least_ms * MILLISECOND
                                                          : ttl_of(claim));
    return renew_until(service, claim, at > claim->expires_at ? at : claim->expires_at);
}

/* Notes each node's agent and how many shares each GPU has now, unless the record has that. */
static void note_places(const struct claim_service *service, struct claim *claim)
{
    Pb__StoredClaim *record = claim->record;
    const Pb__Claim *terms = record->claim;
    if (record->n_places == terms->n_places)
        return;
    record->places = NULL;
    record->n_places = 0;
    for (size_t p = 0; p < terms->n_places; p++) {
        const struct node *node = cluster_find(service->cluster, terms->places[p]->node);
        PB_ADD(claim->arena, record, places, PB_NEW(claim->arena, stored_place));
        if (node)
            record->places[p]->agent_id = arena_strdup(claim->arena, node->inventory->agent_id);
        for (size_t i = 0; node && terms->kind && i < terms->places[p]->n_ids; i++) {
            const struct gpu *gpu = node_find_gpu(node, terms->places[p]->ids[i]);
            PB_ADD(claim->arena, record->places[p], capacities,
                   gpu ? gpu_shares(gpu, terms->kind) : 0);
        }
    }
}

/* A booking is for new work, so the owner's programs that are already on its GPU stay outside it.
 */
static void note_earlier_processes(const struct claim_service *service, struct claim *claim)
{
    AUTO(arena) arena = arena_new();
    const Pb__Claim *terms = claim->record->claim;
    for (size_t p = 0; p < terms->n_places; p++) {
        const struct node *node = cluster_find(service->cluster, terms->places[p]->node);
        const struct gpu *gpu = node_find_gpu(node, terms->places[p]->ids[0]);
        const Pb__GpuLoad *load = node_unpack_load(node, arena)->gpus[gpu - node->gpus];
        for (size_t i = 0; i < load->n_processes; i++)
            PB_ADD(claim->arena, claim->record->places[p], earlier_pids, load->processes[i]->pid);
    }
}

struct claim *lease_grant(struct claim_service *service, Pb__Claim *terms,
                          const Pb__ClaimRequest *request, mono_ns now)
{
    /* The id is not just the fence, so that a holder from a store that was lost can never renew
     * somebody else's claim. */
    AUTO(arena) arena = arena_new();
    PB_SET(terms, fence, service->table.fence + 1);
    uint64_t number = service->epoch;
    while (!terms->id || claim_table_find(&service->table, terms->id)) {
        number = hash_number(number, terms->fence);
        terms->id = arena_printf(arena, "c%0*" PRIx64, ID_DIGITS, number >> 16);
    }
    uint64_t left_ms = terms->has_expires_in_ms ? terms->expires_in_ms : terms->ttl_ms;
    terms->has_expires_in_ms = false;

    Pb__StoredClaim record = PB__STORED_CLAIM__INIT;
    record.claim = terms;
    record.key = request->key;
    record.request = request->fit;
    PB_SET(&record, granted_unix_ms, time_of_day_ms(service, now));
    PB_SET(&record, deadline_ms, claim_service_clock_ms(service, now) + left_ms);
    struct claim *claim = claim_table_add(&service->table, &record);
    terms->id = NULL;
    note_places(service, claim);
    if (terms->kind == PB__SHARE_KIND__SHARE_KIND_MEMORY && !request->lost)
        note_earlier_processes(service, claim);
    claim->granted_at = now;
    expire_at(service, claim, now + (mono_ns)left_ms * MILLISECOND);
    claim_service_save_counters(service, now);
    claim->batch = lease_save(service, claim);
    apply(service, claim, claim->record);
    for (size_t i = 0; i < terms->n_places; i++)
        twins_watch_and_update(service->alloc,
                               cluster_find(service->cluster, terms->places[i]->node), now);
    return claim;
}

void lease_move(struct claim_service *service, struct claim *claim, const Pb__StoredClaim *record)
{
    withdraw(service, claim);
    struct claim *moved = claim_table_add(&service->table, record);
    moved->granted_at = claim->granted_at;
    moved->expires_at = claim->expires_at;
    moved->wanted_until = claim->wanted_until;
    moved->batch = claim->batch;
    moved->lease_batch = claim->lease_batch;
    moved->ttl_unsaved = claim->ttl_unsaved;
    moved->renewed = claim->renewed;
    moved->copied = claim->copied;
    moved->released = claim->released;
    moved->author = arena_strdup(moved->arena, claim->author);
    /* A planned trim has the old names, so it is dropped, and planned again if it is still due. */
    if (claim_is_ending(claim))
        lease_end(service, moved);
    else
        lease_save(service, moved);
    arena_free(claim->arena);
    apply(service, moved, moved->record);
    watch_cards(service, moved->record);
}

uint64_t lease_end(struct claim_service *service, struct claim *claim)
{
    if (!claim_is_ending(claim))
        claim->end_batch = service->writes.started + 1;
    claim->remainder = NULL;
    claim_table_drop_key(&service->table, claim);
    return lease_save(service, claim);
}

uint64_t lease_release(struct claim_service *service, struct claim *claim, const char *author)
{
    if (!claim_is_ending(claim)) {
        claim->released = true;
        claim->author = arena_strdup(claim->arena, author);
    }
    return lease_end(service, claim);
}

uint64_t lease_trim(struct claim_service *service, struct claim *claim, const bool *kept)
{
    Pb__StoredClaim *rest = message_copy(claim->arena, &claim->record->base);
    Pb__Claim *terms = rest->claim;
    struct strings lapsed = {0};
    for (size_t i = 0; i < terms->n_lapsed_nodes; i++)
        strings_add(claim->arena, &lapsed, terms->lapsed_nodes[i]);
    rest->n_places = 0;
    for (size_t p = 0; p < terms->n_places; p++) {
        if (!kept[p]) {
            strings_add(claim->arena, &lapsed, terms->places[p]->node);
            continue;
        }
        terms->places[rest->n_places] = terms->places[p];
        rest->places[rest->n_places++] = rest->places[p];
    }
    terms->n_places = rest->n_places;
    terms->lapsed_nodes = (char **)lapsed.items;
    terms->n_lapsed_nodes = lapsed.count;
    claim->remainder = rest;
    /* Repeating its request must not seem to give all that was asked for. */
    rest->key = NULL;
    claim_table_drop_key(&service->table, claim);
    return claim->end_batch = lease_save(service, claim);
}

static bool is_in_flight(const struct claim_service *service, uint64_t batch)
{
    return batch && batch <= service->writes.started;
}

/* Leaves out the places that the claim keeps after a trim. */
static void list_changes(const struct claim *claim, enum claim_cause cause,
                         struct claim_changes *out)
{
    struct arena *arena = out->arena;
    const Pb__Claim *terms = claim->record->claim,
                    *rest = claim->remainder ? claim->remainder->claim : NULL;
    struct claim_change change = {
        .claim = arena_strdup(arena, terms->id),
        .owner = arena_strdup(arena, terms->owner),
        .author = cause == CLAIM_EXPIRED ? NULL : arena_strdup(arena, claim->author),
        .cause = cause};
    for (size_t p = 0, kept = 0; p < terms->n_places; p++) {
        const Pb__Placement *place = terms->places[p];
        if (rest && kept < rest->n_places && text_equal(rest->places[kept]->node, place->node)) {
            kept++;
            continue;
        }
        change.node = arena_strdup(arena, place->node);
        for (size_t i = 0; i < place->n_ids; i++) {
            change.gpu = arena_strdup(arena, place->ids[i]);
            ARENA_APPEND(arena, out->items, out->count, change);
        }
    }
}

static void settle(struct claim_service *service, struct claim *claim, bool committed,
                   struct claim_changes *changes, mono_ns now)
{
    bool granted = is_in_flight(service, claim->batch);
    bool ended = committed && is_in_flight(service, claim->end_batch);
    /* Even a failed commit may have reached the disk, so the claim is deleted there too. */
    bool undone = granted && (!committed || now > claim->wanted_until);
    if (undone)
        lease_end(service, claim);
    else if (granted || ended)
        list_changes(claim,
                     granted           ? CLAIM_MADE
                     : claim->released ? CLAIM_RELEASED
                                       : CLAIM_EXPIRED,
                     changes);
    if (undone || (ended && !claim->remainder)) {
        withdraw(service, claim);
        arena_free(claim->arena);
        return;
    }
    if (committed && is_in_flight(service, claim->lease_batch)) {
        claim->lease_batch = 0;
        claim->ttl_unsaved = false;
    }
    if (granted) {
        claim->batch = 0;
        /* The time that it took to store the grant is not taken off the lease. */
        expire_at(service, claim,
                  now + earliest(claim->expires_at - claim->granted_at, ttl_of(claim)));
        apply(service, claim, claim->record);
    } else if (ended) {
        claim->end_batch = 0;
        apply(service, claim, TAKE(claim->remainder));
        expire_at(service, claim, claim->expires_at);
    }
}

void lease_settle(struct claim_service *service, bool committed, struct claim_changes *changes,
                  mono_ns now)
{
    for (const struct write *write = service->writes.in_flight; write; write = write->hh.next) {
        const char *id = text_after(write->key, "claim/");
        struct claim *claim = id ? claim_table_find(&service->table, id) : NULL;
        if (claim)
            settle(service, claim, committed, changes, now);
    }
}

static bool is_complete(const Pb__StoredClaim *record)
{
    const Pb__Claim *terms = record->claim;
    bool complete = terms && terms->id && terms->owner && terms->n_places && record->request &&
                    terms->ttl_ms <= MAX_TTL_MS;
    for (size_t i = 0; complete && i < terms->n_places; i++) {
        const Pb__Placement *place = terms->places[i];
        complete = place->node && place->n_indexes == place->n_ids &&
                   (!terms->kind || place->n_shares == place->n_ids);
    }
    return complete;
}

bool lease_restore(struct claim_service *service, const Pb__StoredClaim *record, struct error *err)
{
    if (!is_complete(record) || claim_table_find(&service->table, record->claim->id))
        return FAIL(err, ERR_INVALID, "the claim lacks a part, or is there twice");
    claim_table_add(&service->table, record);
    return true;
}

static void put_in_force(struct claim_service *service, struct claim *claim, mono_ns now)
{
    Pb__StoredClaim *record = claim->record;
    uint64_t unix_ms = (uint64_t)((now + service->unix_offset) / MILLISECOND);
    note_places(service, claim);
    set_weight(service, claim, owners_weigh(record));
    if (!record->has_deadline_ms)
        PB_SET(record, granted_unix_ms, unix_ms);
    uint64_t held_ms = unix_ms > record->granted_unix_ms ? unix_ms - record->granted_unix_ms : 0;
    claim->granted_at = now - (mono_ns)held_ms * MILLISECOND;
    grants_add(service->grants, record, claim->granted_at, false);
    watch_cards(service, record);
}

static void resume(struct claim_service *service, struct claim *claim, mono_ns now)
{
    const Pb__StoredClaim *record = claim->record;
    if (!claim->copied)
        put_in_force(service, claim, now);
    if (!record->has_deadline_ms)
        save_deadline(service, claim, now + ttl_of(claim));
    uint64_t clock_ms = claim_service_clock_ms(service, now);
    uint64_t left_ms = record->deadline_ms > clock_ms ? record->deadline_ms - clock_ms : 0;
    mono_ns left = ttl_of(claim) > WRITE_AHEAD && left_ms < record->claim->ttl_ms
                       ? (mono_ns)left_ms * MILLISECOND
                       : ttl_of(claim);
    /* Only a lease that is about to end needs time for its holder to connect again. */
    mono_ns with_grace =
        earliest(left, WRITE_AHEAD) + cluster_policy(service->cluster)->claim_grace;
    expire_at(service, claim, now + (left > with_grace ? left : with_grace));
}

void lease_resume_all(struct claim_service *service, mono_ns now)
{
    claim_table_sort(&service->table);
    for (struct claim *claim = service->table.claims; claim; claim = claim->hh.next)
        resume(service, claim, now);
}

/* Most changes to a claim are to its lease, and those are taken in place. */
static bool take_in_place(struct claim *claim, const Pb__StoredClaim *record)
{
    if (claim->batch || claim->end_batch)
        return false;
    AUTO(arena) arena = arena_new();
    PB_COPY(claim->record, record, deadline_ms);
    PB_COPY(claim->record->claim, record->claim, ttl_ms);
    claim->lease_batch = 0;
    claim->ttl_unsaved = claim->renewed = false;
    return bytes_equal(message_pack(arena, &claim->record->base),
                       message_pack(arena, &record->base));
}

bool lease_take_copy(struct claim_service *service, const Pb__StoredClaim *record, bool in_bulk,
                     struct claim_changes *changes, mono_ns now, struct error *err)
{
    if (!is_complete(record))
        return FAIL(err, ERR_INVALID, "the claim lacks a part");
    struct claim *old = claim_table_find(&service->table, record->claim->id);
    if (old && take_in_place(old, record)) {
        if (old->record->claim->fence > service->table.fence)
            service->table.fence = old->record->claim->fence;
        return old->copied = true;
    }
    /* The nodes are updated only when the new is there, so that its holders go on. */
    if (old) {
        claim_table_remove(&service->table, old);
        grants_remove(service->grants, old->record->claim);
    }
    struct claim *claim = claim_table_add(&service->table, record);
    claim->copied = true;
    claim->author = text_or(claim->record->claim->controller, claim->record->claim->owner);
    put_in_force(service, claim, now);
    if (old || !in_bulk)
        update_nodes(service, claim->record->claim);
    queue_note_holding(service, claim->owner);
    if (!old || old->batch)
        list_changes(claim, CLAIM_MADE, changes);
    if (!old)
        return true;
    old->remainder = claim->record;
    if (record->claim->n_lapsed_nodes > old->record->claim->n_lapsed_nodes)
        list_changes(old, CLAIM_EXPIRED, changes);
    set_weight(service, old, 0);
    old->owner->n_claims--;
    owners_drop_if_unused(&service->owners, old->owner);
    update_nodes(service, old->record->claim);
    arena_free(old->arena);
    return true;
}

void lease_drop_copy(struct claim_service *service, struct claim *claim,
                     struct claim_changes *changes)
{
    claim->remainder = NULL;
    if (!claim->batch)
        list_changes(claim, claim->released ? CLAIM_RELEASED : CLAIM_EXPIRED, changes);
    withdraw(service, claim);
    arena_free(claim->arena);
}
