#include "core/claims.h"

#include "base/text.h"
#include "core/digest.h"
#include "core/journal.h"

#include <inttypes.h>

#define EXPIRY_STEP (50 * MILLISECOND) /* Leases are looked through at most this often. */
#define STALL SECOND

static void rejoin_nodes(struct core *core, const Pb__Claim *terms, mono_ns now)
{
    for (size_t i = 0; i < terms->n_places; i++)
        core_rejoin(core, terms->places[i]->node, now);
}

void claims_renew(struct core *core, struct claim *claim, mono_ns from)
{
    claim->expires_at = from + (mono_ns)claim->record->claim->ttl_ms * MILLISECOND;
    if (claim->expires_at < core->next_expiry_at)
        core->next_expiry_at = claim->expires_at;
}

static uint64_t save(struct core *core, const struct claim *claim)
{
    return writes_put(&core->writes, claim->record->claim->id,
                      &STORED(CLAIM, claim, claim->record));
}

struct claim *claims_grant(struct core *core, Pb__Claim *terms, const Pb__ClaimRequest *request,
                           mono_ns now)
{
    /* Not the fence, which starts again with a new store while an old holder may still renew. */
    AUTO(arena) arena = arena_new();
    PB_SET(terms, fence, core->ledger.fence + 1);
    uint64_t number = digest_number(journal_epoch(core->journal), 0);
    do {
        number = digest_number(number, terms->fence);
        terms->id = arena_printf(arena, "c%012" PRIx64, number >> 16);
    } while (ledger_find(&core->ledger, terms->id));

    Pb__StoredClaim record = PB__STORED_CLAIM__INIT;
    record.claim = terms;
    record.key = request->key;
    record.request = request->fit;
    struct claim *claim = ledger_add(&core->ledger, &record);
    terms->id = NULL;
    claim->granted_at = now;
    claims_renew(core, claim, now);
    writes_put(&core->writes, "", &STORED(FENCE, fence, terms->fence));
    claim->batch = save(core, claim);
    rejoin_nodes(core, claim->record->claim, now);
    return claim;
}

/* A restart gives each claim a whole lease again, so only its length has to be on disk. */
uint64_t claims_set_ttl(struct core *core, struct claim *claim, uint64_t ttl_ms)
{
    if (ttl_ms != claim->record->claim->ttl_ms || claim->ttl_batch) {
        claim->record->claim->ttl_ms = ttl_ms;
        claim->ttl_batch = save(core, claim);
    }
    return claim->ttl_batch;
}

void claims_move(struct core *core, struct claim *claim, const Pb__StoredClaim *record)
{
    ledger_remove(&core->ledger, claim);
    struct claim *moved = ledger_add(&core->ledger, record);
    moved->granted_at = claim->granted_at;
    moved->expires_at = claim->expires_at;
    moved->batch = claim->batch;
    moved->ttl_batch = claim->ttl_batch;
    arena_free(claim->arena);
    save(core, moved);
}

uint64_t claims_end(struct core *core, struct claim *claim, mono_ns now)
{
    ledger_remove(&core->ledger, claim);
    rejoin_nodes(core, claim->record->claim, now);
    uint64_t batch =
        writes_delete(&core->writes, PB__STORED__VALUE_CLAIM, claim->record->claim->id);
    arena_free(claim->arena);
    return batch;
}

void claims_settle(struct core *core, bool committed, mono_ns now)
{
    for (const struct write *write = core->writes.in_flight; write; write = write->hh.next) {
        const char *id = text_after(write->key, "claim/");
        struct claim *claim = id ? ledger_find(&core->ledger, id) : NULL;
        if (claim && committed && claim->ttl_batch <= core->writes.started)
            claim->ttl_batch = 0;
        if (!claim || claim->batch != core->writes.started)
            continue;
        claim->batch = 0;
        /* Even a failed commit may have reached the disk, so the claim is deleted there too. */
        if (committed)
            claims_renew(core, claim, now);
        else
            claims_end(core, claim, now);
    }
}

void claims_expire(struct core *core, mono_ns now)
{
    /* Nobody could renew while the aggregator stood still. */
    mono_ns stalled = now - core->ticked_at > STALL ? now - core->ticked_at : 0;
    core->ticked_at = now;
    if (now < core->next_expiry_at && !stalled)
        return;

    core->next_expiry_at = INT64_MAX;
    for (struct claim *claim = core->ledger.claims, *next; claim; claim = next) {
        next = claim->hh.next;
        claim->expires_at += stalled;
        if (!claim->batch && claim->expires_at <= now)
            claims_end(core, claim, now);
        else if (claim->expires_at < core->next_expiry_at)
            core->next_expiry_at = claim->expires_at;
    }
    if (core->next_expiry_at < now + EXPIRY_STEP)
        core->next_expiry_at = now + EXPIRY_STEP;
}

static bool is_whole_record(const Pb__StoredClaim *record)
{
    const Pb__Claim *terms = record->claim;
    bool whole = terms && terms->id && terms->owner && terms->n_places && record->request &&
                 terms->ttl_ms <= MAX_TTL_MS;
    for (size_t i = 0; whole && i < terms->n_places; i++) {
        const Pb__Placement *place = terms->places[i];
        whole = place->node && place->n_indexes == place->n_ids &&
                (!terms->kind || place->n_shares == place->n_ids);
    }
    return whole;
}

bool claims_restore(struct core *core, const Pb__StoredClaim *record, mono_ns now,
                    struct error *err)
{
    if (!is_whole_record(record) || ledger_find(&core->ledger, record->claim->id))
        return FAIL(err, ERR_INVALID, "the claim lacks a part, or is there twice");
    struct claim *claim = ledger_add(&core->ledger, record);
    claim->granted_at = now;
    claims_renew(core, claim, now + view_policy(core->view)->claim_grace);
    return true;
}
