/* The aggregator's logic as one thing. Like all of core/, it has no socket, clock or file: it is
 * given bytes and `now`, and gives back bytes, so a test can run it from a seed. */
#pragma once
#include "core/batch.h"
#include "core/view.h"

struct core {
    struct view *view;
    struct journal *journal;
    struct arena *scratch;
    mono_ns started_at;
    uint64_t reports_received, reports_rejected;
};

/* `policy` is borrowed, here and below, until it is replaced. `epoch` must be random. */
struct core *core_new(const struct policy *policy, uint64_t epoch, mono_ns now);
void core_free(struct core *core); /* Accepts NULL. */
DEFINE_AUTO(core)

void core_set_policy(struct core *core, const struct policy *policy, mono_ns now);

/* Takes one message from an agent at the address `peer`. A bad one is counted, changes nothing,
 * and fails with ERR_INVALID. `frames` is read only if there are two. */
MUST_USE bool core_ingest(struct core *core, const struct bytes *frames, size_t n_frames,
                          const char *peer, mono_ns now, struct error *err);

/* Does a bounded part of the work that time brings. Call it every few milliseconds. */
void core_tick(struct core *core, mono_ns now);

/* What there is to publish since the last call, or NULL. The caller frees it. */
struct batch *core_take_batch(struct core *core);

/* Drops nodes, and tells the subscribers. The list must be the caller's own. */
void core_forget(struct core *core, struct node_list nodes, mono_ns now);
