/* What gpuroll keeps under its prefix in etcd, and the requests that read and write it.
 * docs/failover.md describes the keys. On failure, the gateway has the fault. */
#pragma once
#include "etcd/gateway.h"

/* All but the records, as a quorum has it. */
struct roll_call {
    uint64_t store_id; /* 0 if there is no store yet. */
    bool closed;       /* move-store has taken the records out, or is bringing them in. */
    uint64_t head;     /* The revision of the last commit. */
    uint64_t revision; /* Of all of etcd. */
    size_t n_candidates;
    bool lists_us;
    struct candidate
        first; /* Zeroed if there is none. Its term is the revision that made its key. */
    uint64_t first_lease;
};

/* `lease` is our own, or 0. */
MUST_USE bool layout_call_roll(struct gateway *gateway, uint64_t lease, mono_ns timeout,
                               struct roll_call *out);

/* Does nothing if there is a store already. */
MUST_USE bool layout_create(struct gateway *gateway, mono_ns timeout);

/* Puts up a candidate under the lease. It is safe to repeat. */
MUST_USE bool layout_stand(struct gateway *gateway, uint64_t lease, const char *name,
                           mono_ns timeout);

/* Adds every record to `out`, and returns the revision that they are of, or 0. */
uint64_t layout_list(struct gateway *gateway, struct store_records *out);

/* A request to watch all that follows `revision`. */
json_t *layout_watch_request(const struct gateway *gateway, uint64_t revision);

/* Adds the changes in a watch's result to `out`, and returns the revision of the last, or 0. */
uint64_t layout_read_changes(const struct gateway *gateway, const json_t *result,
                             struct store_records *out);

/* A leader's writes. Start it zeroed but for the first two. */
struct term_log {
    uint64_t lease, term;
    uint64_t commits;  /* How many this term has made. */
    uint64_t serial;   /* Of the transaction in hand. Add 1 for each new one. */
    uint64_t revision; /* Of the last commit. */
};

enum commit_outcome {
    COMMIT_DONE,
    COMMIT_UNKNOWN, /* Call it again, with the same records and serial. */
    COMMIT_REFUSED,
    COMMIT_TERM_OVER,
};

/* How many of the records, from the first, fit in one transaction. */
size_t layout_count_fitting(const struct store_record *records, size_t count);

enum commit_outcome layout_commit(struct gateway *gateway, struct term_log *log,
                                  const struct store_record *records, size_t count,
                                  mono_ns timeout);

/* For move-store. It commits like layout_commit. */
enum commit_outcome layout_set_closed(struct gateway *gateway, struct term_log *log,
                                      uint64_t store_id, bool closed, mono_ns timeout);
