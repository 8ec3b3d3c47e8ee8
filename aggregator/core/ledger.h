/* What has been promised: the claims, and what admins have disabled. It goes by names, so it holds
 * for a node that is silent or unknown. It only keeps the books; claims.h decides. */
#pragma once
#include "base/clock.h"
#include "core/writes.h"

#define MAX_CLAIMS 200000

struct claim {
    struct arena *arena;
    Pb__StoredClaim *record;
    const char *retry_key; /* Owner and key together, or NULL. */
    mono_ns granted_at, expires_at;
    uint64_t batch;     /* The one that takes it to disk; 0 once it is there. */
    uint64_t ttl_batch; /* Likewise for a new length of its lease. */
    UT_hash_handle hh, hh_key;
};

struct disabling {
    char *target, *reason; /* A node's name or a GPU's id. */
};

/* All that concerns one node. */
struct account {
    struct claim **claims;
    size_t n_claims;
    struct disabling *disabled;
    size_t n_disabled;
    UT_hash_handle hh;
    char node[];
};

/* Starts zeroed. */
struct ledger {
    struct claim *claims; /* Linked through `hh.next`, oldest first. */
    struct claim *by_key;
    struct account *accounts;
    uint64_t fence; /* The highest given. */
};

void ledger_clear(struct ledger *ledger);

/* These give NULL if there is none. */
const struct account *ledger_account(const struct ledger *ledger, const char *node);
struct claim *ledger_find(const struct ledger *ledger, const char *id);
struct claim *ledger_find_by_key(const struct ledger *ledger, const char *owner, const char *key);

/* Copies `record`, whose id must be new. */
struct claim *ledger_add(struct ledger *ledger, const Pb__StoredClaim *record);

/* The caller then frees the claim's arena, which holds the claim too. */
void ledger_remove(struct ledger *ledger, struct claim *claim);

/* Restores the order of age, after claims were added in another. */
void ledger_sort(struct ledger *ledger);

/* A NULL reason enables the target. */
void ledger_disable(struct ledger *ledger, const char *target, const char *reason);
