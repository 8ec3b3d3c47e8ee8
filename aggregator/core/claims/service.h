/* The state of all that must be durable: the claims, the queue, what is disabled, and the writes
 * that take them to the store. */
#pragma once
#include "core/alloc/source.h"
#include "core/claims/leadership.h"
#include "core/claims/table.h"
#include "core/claims/waiters.h"

#define RELEASES_KEPT 1024
#define MAX_CLOCK_MS ((UINT64_C(1) << 42) - 1) /* Over a century, and no overflow. */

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
    char *store_failure;              /* Why the last batch failed, or NULL. */
    struct write_queue *local_writes; /* For the known nodes. It is `writes` without a replica. */
    struct replica {
        bool shared; /* Otherwise the rest is not used. */
        bool leading, has_copy, had_copy;
        struct leadership leadership;
        uint64_t stored_fence, fence_in_flight;
        uint64_t lease_clock_ms, recovery_ms; /* As the leader last stored them. */
        struct store_mark mark;
        mono_ns copied_at; /* When it last took a whole copy. */
        struct write_queue local_writes;
        char *local_failure;
    } replica;

    uint64_t epoch; /* It makes this run's claim ids differ from any other run's. */
    mono_ns ticked_at, next_expiry_at;
    mono_ns clock_offset;    /* Added to `now`, it gives the lease clock. */
    mono_ns listening_clock; /* See query/gone_nodes.h. */
    mono_ns clock_saved_at, listening_saved_at;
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

static inline mono_ns claim_service_leads_until(const struct claim_service *service)
{
    const struct replica *replica = &service->replica;
    return !replica->shared ? INT64_MAX : replica->leading ? replica->leadership.leads_until : 0;
}

/* Whether it may grant, renew and end claims. */
static inline bool claim_service_leads(const struct claim_service *service, mono_ns now)
{
    return !service->replica.shared || now < claim_service_leads_until(service);
}

static inline bool claim_service_follows(const struct claim_service *service)
{
    return service->replica.shared && !service->replica.leading;
}

/* The lease clock runs only while an aggregator does, and carries on from one run to the next. */
static inline uint64_t claim_service_clock_ms(const struct claim_service *service, mono_ns at)
{
    return at + service->clock_offset > 0 ? (uint64_t)((at + service->clock_offset) / MILLISECOND)
                                          : 0;
}

/* Stores the fence and the two clocks. The second is for a caller that needs just the listening
 * clock stored. */
void claim_service_save_counters(struct claim_service *service, mono_ns now);
void claim_service_save_listening_clock(struct claim_service *service, mono_ns now);

/* With a NULL reason it enables the target. Returns the batch that will store the change. */
uint64_t claim_service_disable(struct claim_service *service, struct disabled_target disabled);

/* Its two halves, for reading and rewriting the store. The first returns the node, or NULL. */
const struct node *claim_service_apply_disabled(struct claim_service *service,
                                                struct disabled_target disabled);
uint64_t claim_service_save_disabled(struct claim_service *service,
                                     struct disabled_target disabled);

/* These remember releases, so that a client that repeats one under the same key is not told that
 * there is no such claim. `key` may be NULL, and then the last asks about any release. */
void claim_service_note_release(struct claim_service *service, const char *id, const char *key,
                                const char *by);
void claim_service_keep_release(struct claim_service *service, const Pb__StoredRelease *release);
bool claim_service_has_released(const struct claim_service *service, const char *id,
                                const char *key);
