/* A lock on GPUs among the `gpuroll run`s of one machine.
 *
 * The aggregator can grant a GPU while an earlier holder, which is cut off or has not yet noticed a
 * restored store, is still at work. The lock makes the new command wait for the old one, unless
 * both are on shares. It is made of abstract Unix sockets, which need no file and no agent, and end
 * with their process. */
#pragma once
#include "wire/message.h"

struct gpu_lock {
    struct strings names; /* With none, the lock can always be taken. */
    int *fds;             /* One for each name, while `held`. */
    bool shared, held;
};

/* The lock for the GPUs of the claim's first place, which is on `node`. It goes by the cards, so it
 * holds whatever the node is called and whichever agent reports it. */
struct gpu_lock gpu_lock_new(struct arena *arena, const Pb__NodeReply *node,
                             const Pb__Claim *claim);

/* Takes all the GPUs or none. If it fails, it tells their holders that they are wanted. */
bool gpu_lock_take(struct gpu_lock *lock);

/* Whether someone has tried to take the lock since the last call. */
bool gpu_lock_wanted(struct gpu_lock *lock);

void gpu_lock_drop(struct gpu_lock *lock);

/* One lock of the same kind, under any name of up to 106 bytes. Returns the descriptor that holds
 * it, or -1 with errno set. That is EADDRINUSE if another process has the lock. */
int named_lock_take(const char *name);
bool named_lock_is_held(const char *name);
