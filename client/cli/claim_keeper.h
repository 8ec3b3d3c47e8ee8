/* Keeps the claim of `gpuroll run`: renews it, and takes its GPUs back if it is lost. */
#pragma once
#include "cli/gpu_lock.h"
#include "cli/invocation.h"

/* Between renewals. Even with a long lease, a lost claim is noticed soon. */
#define CLAIM_KEEPER_LONGEST_PERIOD (5 * SECOND)

/* Long enough for another aggregator to take the lead. */
#define TAKEOVER_WAIT (15 * SECOND)

struct claim_keeper {
    struct invocation *call;
    const char *state_dir;     /* The local agent's, or NULL. */
    Pb__ClaimRequest *request; /* The request that was granted. */
    const Pb__Claim *claim;    /* The latest claim. */
    bool keep_going;           /* Never pause or end the command. */
    /* The claim was there before the run, so its lease is only kept from running out. If it has
     * ended, the claim that takes its place is the run's own. */
    bool borrowed;
    /* All of a borrowed claim, as it was last renewed, in case the store loses it. Or NULL. The
     * caller frees the arena. */
    Pb__Claim *whole;
    struct arena *whole_arena;
    const char *enclosing_run; /* While that run lives, it answers for a lost claim. Or NULL. */
    mono_ns lease;             /* As the aggregator last granted it. */
    mono_ns lease_end;         /* For child_set_lease. */
};

/* Releases the claim unless it is borrowed, and warns if that fails. */
void claim_keeper_release(const struct claim_keeper *keeper);

/* Takes `lock`, waiting for it if needed, and renews the claim. Call it just before the command
 * starts, because setting clocks or waiting for an aggregator can take longer than the lease. */
MUST_USE bool claim_keeper_confirm(struct claim_keeper *keeper, struct gpu_lock *lock);

/* Returns once the command and its descendants have ended. Fails with ERR_REFUSED if it had to end
 * them, because someone else has their GPUs. */
MUST_USE bool claim_keeper_run(struct claim_keeper *keeper);
