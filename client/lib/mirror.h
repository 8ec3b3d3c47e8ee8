/* A subscriber's copy of the view, from one snapshot up to the first thing missed. It follows the
 * rules in docs/stream.md, and has no socket or clock. */
#pragma once
#include "gres/hostlist.h"
#include "wire/message.h"

enum mirror_verdict {
    MIRROR_APPLIED,
    MIRROR_PASSED,  /* Nothing in it is news. */
    MIRROR_GAP,     /* Something was missed. After these two, start a new mirror. */
    MIRROR_RESTART, /* It is of another epoch. */
};

struct mirror;

/* `nodes` is borrowed, or NULL for all. */
struct mirror *mirror_new(const struct hostlist *nodes);
void mirror_free(struct mirror *mirror); /* Accepts NULL. */

/* Give it every page first. What it keeps of these, it copies. */
enum mirror_verdict mirror_take_page(struct mirror *mirror, const Pb__SnapshotReply *page);
enum mirror_verdict mirror_take_change(struct mirror *mirror, const Pb__Change *change);
enum mirror_verdict mirror_take_heartbeat(struct mirror *mirror, const Pb__Heartbeat *heartbeat);

/* Gives the node's rows their load and age. NULL if the node is unknown or stale; otherwise it
 * takes over `*home`, the arena that holds the sample. */
const Pb__NodeState *mirror_take_sample(struct mirror *mirror, Pb__Sample *sample,
                                        struct arena **home);

/* Pages are of different moments, so it is exact only once the changes have passed the last. */
bool mirror_is_exact(const struct mirror *mirror);

uint64_t mirror_epoch(const struct mirror *mirror);
uint64_t mirror_revision(const struct mirror *mirror);

/* In order of name. */
size_t mirror_count(const struct mirror *mirror);
const Pb__NodeState *mirror_node(const struct mirror *mirror, size_t index);
const Pb__NodeState *mirror_find(const struct mirror *mirror, const char *name); /* Or NULL. */
