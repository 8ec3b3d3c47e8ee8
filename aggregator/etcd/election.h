/* One aggregator's part in the election. Each puts a key under a lease of its own, and the one
 * with the oldest key leads for as long as that key lasts. Calls block. */
#pragma once
#include "etcd/layout.h"

struct election {
    struct gateway gateway;
    const char *name;
    uint64_t lease; /* 0 while it is no candidate. */
    bool standing;  /* Its key has been put. */

    /* What the last round that succeeded has found. */
    struct roll_call roll;
    mono_ns asked_at;
    mono_ns leads_until;             /* 0 unless it leads. No other can before then. */
    struct store_fault not_standing; /* Why it could not stand. */
};

/* `options` and `name` are borrowed. */
void election_init(struct election *election, const struct etcd_options *options, const char *name);
void election_clear(struct election *election); /* Withdraws first. */

/* How often a round is due, and how long a request may take. */
static inline mono_ns election_step(const struct etcd_options *options)
{
    return options->lease / 8;
}

static inline mono_ns election_timeout(const struct etcd_options *options)
{
    return options->lease / 4;
}

/* Stands or stays a candidate, if it is to, and calls the roll. On failure, the gateway has the
 * fault. */
MUST_USE bool election_round(struct election *election, bool stand);

/* The next can lead at once, so call it only when this one has stopped acting. */
void election_withdraw(struct election *election);
