/* One card can be listed under two node names, and is then granted under only one.
 *
 * A machine whose host name changes comes back as a new node. A GPU there is withheld while its
 * twin under the old name is claimed or disabled. A card is known by its UUID, or else by its
 * agent's id and its address. Copies of a virtual machine can share those, so two nodes whose
 * agents have run at the same time have no twins, unless they run on one kernel. In that case the
 * later agent's GPUs are withheld for as long as the earlier one reports them. */
#pragma once
#include "core/alloc/source.h"

struct twin {
    const char *node; /* NULL if there is none. */
    bool reporting;   /* Another agent on the machine reports it. Otherwise it is taken there. */
};

void twins_clear(struct alloc *alloc);

/* Call it when a node has been restored, or its GPUs have been claimed or disabled. */
void twins_watch(struct alloc *alloc, const struct node *node);

/* Call these for the cards that a claim or `disable` has on record. The node need not be known. */
void twins_watch_place(struct alloc *alloc, const Pb__Placement *place,
                       const Pb__StoredPlace *stored);
void twins_watch_cards(struct alloc *alloc, const char *name, struct strings cards);

/* Calls twins_watch, and updates the nodes that now have a twin on this one. */
void twins_watch_and_update(struct alloc *alloc, const struct node *node, mono_ns now);

/* The twin for which the GPU is withheld. */
struct twin twins_find(const struct alloc *alloc, const struct node *node, const struct gpu *gpu);

/* Call it after each load, before the node is stored. */
void twins_take_load(struct alloc *alloc, struct node *node);
