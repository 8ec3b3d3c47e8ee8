/* Slurm's host lists: "g[01-04,9],r[1-2]n[1-8]-ib". Device file lists use the same syntax.
 * Parsing never expands a name's largest bracket, and a look-up takes no longer in a long list. */
#pragma once
#include "base/arena.h"
#include "base/error.h"

#define HOSTLIST_MAX_NAMES 1000000

struct hostlist;

/* Fails with ERR_INVALID. The list lives in `arena`. */
struct hostlist *hostlist_parse(struct arena *arena, const char *text, struct error *err);

size_t hostlist_count(const struct hostlist *list);
bool hostlist_contains(const struct hostlist *list, const char *name);

/* The names in written order, repeats included. The last bracket varies fastest. */
struct strings hostlist_expand(struct arena *arena, const struct hostlist *list);

/* The text that expands to exactly `names`, in their order. */
char *hostlist_fold(struct arena *arena, struct strings names);

/* Sorts `names` in place into the order that folds best, and folds them. */
char *hostlist_fold_sorted(struct arena *arena, struct strings names);
