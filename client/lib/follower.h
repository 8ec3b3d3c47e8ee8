/* A subscriber's logic: when to ask for which page, and what to tell the caller. It is given bytes,
 * and has no socket or clock. */
#pragma once
#include "lib/mirror.h"

enum follower_stage {
    FOLLOWER_JOINING,  /* A heartbeat, subscribed to last, shows that all is in force. */
    FOLLOWER_FETCHING, /* `request` is to be answered. Published messages must wait meanwhile. */
    FOLLOWER_FOLLOWING,
};

/* Starts zeroed, but for the first two. */
struct follower {
    const char *nodes; /* As text and parsed. Borrowed, or NULL for all. */
    const struct hostlist *wanted;

    enum follower_stage stage;
    uint64_t requests; /* Rises with each new request. */
    char *page_token;
    const char *cause; /* Of the snapshot in the making. */
    struct mirror *shown, *next;
    bool live; /* `shown` is exact, as far as can be told. */
};

void follower_clear(struct follower *follower);

/* Starts over, as on a new connection. */
void follower_rejoin(struct follower *follower, const char *cause);

struct bytes follower_request(const struct follower *follower, struct arena *arena);

/* These give an update if there is one. It lives in `arena`, and borrows from the mirror. */
Pb__Update *follower_take_page(struct follower *follower, struct arena *arena,
                               const Pb__SnapshotReply *page);
Pb__Update *follower_take_published(struct follower *follower, struct arena *arena,
                                    struct bytes topic, struct bytes body);

/* Has just its kind, and the epoch and revision of what is shown. */
Pb__Update *follower_update(const struct follower *follower, struct arena *arena,
                            Pb__UpdateKind kind);
