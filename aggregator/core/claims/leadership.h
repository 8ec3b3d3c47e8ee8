/* What a replicated store tells the core: who leads, what is stored, and what is wrong. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

#define MAX_ADVERTISED_BYTES 300

/* A later one says more, and hides an earlier one that has the same source. */
enum store_trouble {
    STORE_FINE,
    STORE_NOT_COMPACTED,
    STORE_SPLIT,
    STORE_UNREACHABLE,
    STORE_REFUSES,
    STORE_FULL,
    STORE_DENIED,
    STORE_CERTIFICATE,
    STORE_UNREADABLE,
    STORE_TROUBLES,
};

struct store_fault {
    enum store_trouble trouble;
    char cause[400];
};

struct candidate {
    uint64_t term; /* Of those that stand, the one with the lowest leads. */
    char name[MAX_ADVERTISED_BYTES], endpoint[MAX_ADVERTISED_BYTES];
};

struct leadership {
    uint64_t store_id;       /* The same for all that share the store. 0 unless it is open. */
    struct candidate leader; /* Zeroed if none is known. */
    size_t n_candidates;
    mono_ns leads_until; /* This aggregator may act until then, if it has taken the lead. */
    mono_ns copy_until;  /* The records that it has been given count as current until then. */
    struct store_fault faults[STORE_TROUBLES]; /* By their trouble. */
};

struct store_record {
    const char *key;
    struct bytes value; /* If its data is NULL, the key is deleted. */
};

struct store_records {
    struct arena *arena;
    struct store_record *items;
    size_t count;
};

/* Copies the key and the value. */
static inline void store_records_add(struct store_records *records, const char *key,
                                     struct bytes value)
{
    value.data = value.data ? arena_copy(records->arena, value.data, value.size) : NULL;
    ARENA_APPEND(records->arena, records->items, records->count,
                 (struct store_record){arena_strdup(records->arena, key), value});
}
