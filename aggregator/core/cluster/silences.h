/* The findings that admins have silenced. The table goes by names, so a silence also holds for a
 * node that joins later. */
#pragma once
#include "gres/hostlist.h"
#include "wire/message.h"

#include <gpuroll_store.pb-c.h>

struct silence {
    struct arena *arena; /* It lives in this. */
    const Pb__StoredSilence *record;
    const struct hostlist *nodes;
    size_t n_lists; /* It is freed with the last list that has it. */
};

/* The cluster has one list, and each node one of those that cover it. Starts zeroed. */
struct silences {
    struct silence **items;
    size_t count;
};

/* Copies the record. Fails with ERR_INVALID. The result must be added to a list. */
struct silence *silence_new(const Pb__StoredSilence *record, struct error *err);

void silences_add(struct silences *list, struct silence *silence);
void silences_remove(struct silences *list, const struct silence *silence);
void silences_clear(struct silences *list);

struct silence *silences_find(const struct silences *list, const char *id); /* Or NULL. */

/* Replaces the list `own` by those of `all` that cover the node. */
void silences_select(const struct silences *all, const char *node, struct silences *own);

/* Removes the findings that the list hides, and from the others' messages the parts that it hides.
 * Each finding must name one node. */
void silences_apply(struct arena *arena, const struct silences *list, Pb__ProblemsReply *found);
