/* The nodes and GPUs that there have been, kept on disk, so that one that dies while the aggregator
 * is down is missed. */
#pragma once
#include "core/view.h"
#include "core/writes.h"

/* Works out the node's missing cards as `next` replaces its inventory. They live in `arena`. */
void roster_note_missing(struct node *node, const Pb__Inventory *next, struct arena *arena);

/* NULL unless it has missing cards. */
Pb__Finding *roster_finding(struct arena *arena, const struct node *node);

void roster_save(struct writes *writes, struct node *node);

/* Adds the node to the view, as stale. Fails with ERR_INVALID. */
MUST_USE bool roster_restore(struct view *view, struct arena *arena, const Pb__StoredNode *stored,
                             mono_ns now, struct error *err);
