#include "core/claims/table.h"

#include "base/units.h"
#include "wire/decode.h"

#define USUAL_REQUEST_BYTES KIB

void claim_table_clear(struct claim_table *table)
{
    struct claim *claim = table->claims;
    HASH_CLEAR(hh_key, table->by_key);
    HASH_CLEAR(hh, table->claims);
    for (struct claim *next; claim; claim = next) {
        next = claim->hh.next;
        arena_free(claim->arena);
    }
}

struct claim *claim_table_find(const struct claim_table *table, const char *id)
{
    struct claim *claim;
    HASH_FIND_STR(table->claims, id, claim);
    return claim;
}

char *claim_retry_key(struct arena *arena, const char *maker, const char *key)
{
    return arena_printf(arena, "%s\n%s", maker, key); /* Neither holds a control character. */
}

struct claim *claim_table_find_by_key(const struct claim_table *table, const char *maker,
                                      const char *key)
{
    AUTO(arena) arena = arena_new();
    const char *text = claim_retry_key(arena, maker, key);
    struct claim *claim;
    HASH_FIND(hh_key, table->by_key, text, strlen(text), claim);
    return claim;
}

/* 0 unless it is large. */
static size_t large_bytes_of(const Pb__FitRequest *request)
{
    AUTO(arena) arena = arena_new();
    if (request)
        message_copy(arena, &request->base);
    return arena_used(arena) > USUAL_REQUEST_BYTES ? arena_used(arena) : 0;
}

bool claim_table_check_room(const struct claim_table *table, const Pb__FitRequest *request,
                            struct error *err)
{
    if (HASH_COUNT(table->claims) >= MAX_CLAIMS)
        return FAIL(err, ERR_REFUSED, "there are %d claims already", MAX_CLAIMS);
    size_t bytes = large_bytes_of(request);
    return !bytes || table->large_bytes + bytes <= MAX_LARGE_REQUESTS_MIB * MIB ||
           FAIL(err, ERR_REFUSED,
                "claims with long requests take %d MiB already; shorten the list of nodes",
                MAX_LARGE_REQUESTS_MIB);
}

struct claim *claim_table_add(struct claim_table *table, const Pb__StoredClaim *record)
{
    struct arena *arena = arena_new();
    struct claim *claim = ARENA_NEW(arena, struct claim);
    claim->arena = arena;
    claim->record = message_copy(arena, &record->base);
    table->large_bytes += claim->large_bytes = large_bytes_of(record->request);
    const Pb__Claim *terms = claim->record->claim;
    HASH_ADD_KEYPTR(hh, table->claims, terms->id, strlen(terms->id), claim);
    const struct claim *before = claim->hh.prev;
    table->unsorted |= before && before->record->claim->fence > terms->fence;
    if (record->key) {
        claim->retry_key = claim_retry_key(arena, MAKER_OF(terms), record->key);
        HASH_ADD_KEYPTR(hh_key, table->by_key, claim->retry_key, strlen(claim->retry_key), claim);
    }
    table->fence = terms->fence > table->fence ? terms->fence : table->fence;
    return claim;
}

void claim_table_drop_key(struct claim_table *table, struct claim *claim)
{
    if (TAKE(claim->retry_key))
        HASH_DELETE(hh_key, table->by_key, claim);
}

void claim_table_remove(struct claim_table *table, struct claim *claim)
{
    claim_table_drop_key(table, claim);
    table->large_bytes -= claim->large_bytes;
    HASH_DEL(table->claims, claim);
}

static int compare_claims(const struct claim *a, const struct claim *b)
{
    return COMPARE(a->record->claim->fence, b->record->claim->fence);
}

void claim_table_sort(struct claim_table *table)
{
    if (table->unsorted)
        HASH_SORT(table->claims, compare_claims);
    table->unsorted = false;
}
