/* The state of all that must be durable: the claims, the queue, what is disabled, and the writes
 * that take them to the store. */
#pragma once
#include "core/alloc/source.h"
#include "core/claims/table.h"
#include "core/claims/waiters.h"

#define RELEASES_KEPT 1024

/* A claim has begun or ended on one GPU, and the store has that. */
struct claim_change {
    const char *node, *gpu, *claim, *owner;
    const char *author; /* Or NULL. */
    enum claim_cause {
        CLAIM_MADE,
        CLAIM_RELEASED,
        CLAIM_EXPIRED,
    } cause;
};

struct claim_changes {
    struct arena *arena;
    struct claim_change *items;
    size_t count;
};

struct claim_service {
    struct alloc *alloc;
    struct cluster *cluster;
    struct grants *grants; /* How the claims reach the nodes. */
    struct claim_table table;
    struct queue queue;
    struct owner *owners;
    struct write_queue writes;
    char *store_failure; /* Why the last batch failed, or NULL. */

    uint64_t epoch; /* It makes this run's claim ids differ from any other run's. */
    mono_ns ticked_at, next_expiry_at;
    mono_ns clock_offset;    /* Added to `now`, it gives the lease clock. */
    mono_ns listening_clock; /* See query/gone_nodes.h. */
    mono_ns clock_saved_at;
    int64_t unix_offset; /* Added to `now`, it gives the time of day in nanoseconds. */
    int64_t clock_jump;  /* How far the wall clock has jumped since that was set. */
    struct recovery {
        mono_ns started_at;
        mono_ns until;         /* Only lost claims are granted before then. 0 once that is over. */
        uint64_t stored_fence; /* The one that the store had at the start. */
        uint64_t first_fence;  /* This run's are higher. */
    } recovery;
    struct release {
        uint64_t id_hash, key_hash;
    } releases[RELEASES_KEPT]; /* The latest, in a ring. */
    uint64_t n_releases;
};

/* `alloc` is borrowed. */
void claim_service_init(struct claim_service *service, struct alloc *alloc, uint64_t epoch,
                        mono_ns now);
void claim_service_clear(struct claim_service *service);

/* The lease clock runs only while an aggregator does, and carries on from one run to the next. */
static inline uint64_t claim_service_clock_ms(const struct claim_service *service, mono_ns at)
{
    return at + service->clock_offset > 0 ? (uint64_t)((at + service->clock_offset) / MILLISECOND)
                                          : 0;
}

/* Stores the fence and the two clocks. */
void claim_service_save_counters(struct claim_service *service, mono_ns now);

/* With a NULL reason it enables the target. Returns the batch that will store the change. */
uint64_t claim_service_disable(struct claim_service *service, struct disabled_target disabled);

/* Its two halves, for reading and rewriting the store. The first returns the node, or NULL. */
const struct node *claim_service_apply_disabled(struct claim_service *service,
                                                struct disabled_target disabled);
uint64_t claim_service_save_disabled(struct claim_service *service,
                                     struct disabled_target disabled);

/* These remember releases, so that a client that repeats one under the same key is not told that
 * there is no such claim. `key` may be NULL, and then the second asks about any release. */
void claim_service_note_release(struct claim_service *service, const char *id, const char *key);
bool claim_service_has_released(const struct claim_service *service, const char *id,
                                const char *key);
