/* A subscriber's copy of the cluster, from one snapshot up to the first thing missed. It follows
 * the rules in docs/stream.md, and has no socket or clock. */
#pragma once
#include "gres/hostlist.h"
#include "wire/message.h"

enum mirror_verdict {
    MIRROR_APPLIED,
    MIRROR_PASSED,  /* The message held nothing new. */
    MIRROR_GAP,     /* A change was missed. Start a new mirror. */
    MIRROR_RESTART, /* The aggregator has restarted. Start a new mirror. */
};

struct mirror;

/* `nodes` is borrowed, or NULL for all. A lean mirror keeps only what lean.h describes. */
struct mirror *mirror_new(const struct hostlist *nodes, bool lean);
void mirror_free(struct mirror *mirror); /* Accepts NULL. */

/* Give it every page of the snapshot first. These functions copy what they keep. */
enum mirror_verdict mirror_take_page(struct mirror *mirror, const Pb__SnapshotReply *page);
enum mirror_verdict mirror_take_change(struct mirror *mirror, const Pb__Change *change);
enum mirror_verdict mirror_take_heartbeat(struct mirror *mirror, const Pb__Heartbeat *heartbeat);

/* Starts to bring a node into the processor's cache, while its sample is being decoded. */
void mirror_prefetch(const struct mirror *mirror, const char *name);

/* Gives the node's GPUs their load and age. NULL if the node is unknown or stale; otherwise it
 * takes over `*home`, the arena that holds the sample. A lean mirror must be given a lean sample,
 * and copies it instead. */
const Pb__NodeState *mirror_take_sample(struct mirror *mirror, Pb__Sample *sample,
                                        struct arena **home);

/* The pages were taken at different revisions, so the mirror is exact only once it has applied the
 * changes up to the last page's. */
bool mirror_is_exact(const struct mirror *mirror);

uint64_t mirror_epoch(const struct mirror *mirror);
uint64_t mirror_revision(const struct mirror *mirror);

/* In order of name. */
size_t mirror_count(const struct mirror *mirror);
const Pb__NodeState *mirror_node(const struct mirror *mirror, size_t index);
const Pb__NodeState *mirror_find(const struct mirror *mirror, const char *name); /* Or NULL. */
