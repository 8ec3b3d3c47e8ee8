/* What each owner of claims holds in all, which its limit and its place in the queue depend on. An
 * owner is listed for as long as it has a claim or a waiter. */
#pragma once
#include "base/base.h"

#include <gpuroll_store.pb-c.h>
#include <uthash.h>

struct owner {
    uint64_t held;       /* In parts of WHOLE_GPU. Claims that are only planned count too. */
    uint64_t changed_at; /* The queue's count of events when `held` last changed. */
    size_t n_claims, n_waiters;
    /* These two belong to keep.c. */
    uint64_t stuck_waiter; /* Its first waiter that has been over its limit, or 0. */
    uint64_t passed_by;    /* The last waiter that has been counted as passing one of its own. */
    UT_hash_handle hh;
    char name[];
};

/* The table starts as NULL. */
void owners_clear(struct owner **owners);
struct owner *owners_find(struct owner *owners, const char *name); /* NULL if it is not listed. */
struct owner *owners_find_or_add(struct owner **owners, const char *name);
void owners_drop_if_unused(struct owner **owners, struct owner *owner);

/* How much a claim holds, in parts of WHOLE_GPU. */
uint64_t owners_weigh(const Pb__StoredClaim *record);
