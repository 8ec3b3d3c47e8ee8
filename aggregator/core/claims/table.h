/* The claims, by id and by the key that makes a request safe to repeat. lease.h changes them. */
#pragma once
#include "base/clock.h"
#include "core/claims/write_queue.h"

#define MAX_CLAIMS 200000
#define MAX_LARGE_REQUESTS_MIB 32

struct claim {
    struct arena *arena;
    Pb__StoredClaim *record;
    const char *retry_key; /* From claim_retry_key, or NULL. */
    size_t large_bytes;    /* What it adds to the table's. */
    struct owner *owner;
    uint64_t weight; /* What it adds to its owner's `held`. */
    mono_ns granted_at, expires_at;
    bool ttl_unsaved; /* The store lacks the present length of its lease. */
    bool copied;      /* A follower has had it from the store since its last whole copy began. */
    bool renewed;     /* Its holder has been heard since the start. */
    mono_ns wanted_until; /* When the last client that asked for it stops waiting. */
    bool released;        /* Its end was asked for. Any other end is an expiry. */
    const char *author;   /* Who asked for its grant or, once released, for that. Or NULL. */

    /* The batches that will store what is planned for it. Each is 0 if nothing is. */
    uint64_t batch;       /* Its grant. */
    uint64_t lease_batch; /* A new length or deadline of its lease. */
    uint64_t end_batch;   /* Its end, or that of the places that `remainder` lacks. */
    Pb__StoredClaim *remainder;
    UT_hash_handle hh, hh_key;
};

static inline bool claim_is_ending(const struct claim *claim)
{
    return claim->end_batch && !claim->remainder;
}

/* Starts zeroed. */
struct claim_table {
    struct claim *claims; /* Linked through `hh.next`, oldest first. */
    struct claim *by_key;
    bool unsorted;
    uint64_t fence;     /* None that has been given is higher. */
    size_t large_bytes; /* The memory of the claims' requests, counting only the large ones. */
};

void claim_table_clear(struct claim_table *table);

/* Who asked for a claim or waits for one: its controller if it has one, and else its owner. */
#define MAKER_OF(terms) ((terms)->controller ? (terms)->controller : (terms)->owner)

/* Maker and key together, since each maker has keys of its own. */
char *claim_retry_key(struct arena *arena, const char *maker, const char *key);

/* These give NULL if there is none. */
struct claim *claim_table_find(const struct claim_table *table, const char *id);
struct claim *claim_table_find_by_key(const struct claim_table *table, const char *maker,
                                      const char *key);

/* Each claim keeps its request, which can hold a long host list. Fails with ERR_REFUSED. */
MUST_USE bool claim_table_check_room(const struct claim_table *table, const Pb__FitRequest *request,
                                     struct error *err);

/* Copies `record`, whose id must be new. */
struct claim *claim_table_add(struct claim_table *table, const Pb__StoredClaim *record);

/* The claim is no longer found by its key, which a new claim may then have. */
void claim_table_drop_key(struct claim_table *table, struct claim *claim);

/* The caller then frees the claim's arena, which holds the claim too. */
void claim_table_remove(struct claim_table *table, struct claim *claim);

/* Puts the claims back in order of age. */
void claim_table_sort(struct claim_table *table);
