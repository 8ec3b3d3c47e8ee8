/* A subscriber's logic: when to ask for which page, and what to tell the caller. It is given bytes,
 * and has no socket or clock. */
#pragma once
#include "lib/mirror.h"
#include "wire/labels.h"

enum stream_sync_stage {
    STREAM_SYNC_JOINING,  /* Waiting for a heartbeat, which proves the subscriptions. */
    STREAM_SYNC_FETCHING, /* Waiting for a page. Published messages must wait. */
    STREAM_SYNC_FOLLOWING,
};

/* Set the first five members, and zero the rest. */
struct stream_sync {
    const char *nodes; /* `wanted` is this, parsed. Both are borrowed, or NULL for all nodes. */
    const struct hostlist *wanted;
    const char *labels; /* The same goes for this and `selector`. */
    const struct label_selector *selector;
    bool lean;

    enum stream_sync_stage stage;
    uint64_t requests; /* Rises with each new request. */
    char *page_token;
    const char *cause; /* Why a new snapshot is being fetched. */
    struct mirror *shown, *next;
    uint64_t moves;   /* Rises when `shown` may have come to hold other nodes. */
    char *aggregator; /* These three are from the latest heartbeat. */
    bool has_authority, authority;
    Pb__ProblemsReply *findings; /* Those of no node. NULL until there have been any. */
    struct arena *findings_arena;
    bool findings_changed; /* The caller has yet to get an update with them. */
    bool live;             /* `shown` is exact, as far as can be told. */
};

void stream_sync_clear(struct stream_sync *stream_sync);

/* Starts over, as on a new connection. */
void stream_sync_rejoin(struct stream_sync *stream_sync, const char *cause);

struct bytes stream_sync_request(const struct stream_sync *stream_sync, struct arena *arena);

/* These give an update if there is one. It lives in `arena`, and borrows from the mirror. */
Pb__Update *stream_sync_take_page(struct stream_sync *stream_sync, struct arena *arena,
                                  const Pb__SnapshotReply *page);
Pb__Update *stream_sync_take_published(struct stream_sync *stream_sync, struct arena *arena,
                                       struct bytes topic, struct bytes body);

/* Returns an update with only its kind, and the epoch and revision of the caller's mirror. */
Pb__Update *stream_sync_update(const struct stream_sync *stream_sync, struct arena *arena,
                               Pb__UpdateKind kind);
