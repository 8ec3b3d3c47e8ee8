/* The cluster view: every node that has reported. It is soft state, which the agents rebuild within
 * seconds. Like all of core/, it has no socket, clock or file: it is given bytes and `now`. */
#pragma once
#include "core/node.h"

#define MAX_NODES 250000

struct view_counters {
    mono_ns started_at;
    uint64_t reports_received, reports_rejected;
};

/* In order of name. Valid until the view next changes. */
struct node_list {
    struct node **items;
    size_t count;
};

/* The position of the first node after `name`, which need not exist any more. NULL gives 0. */
size_t node_list_after(struct node_list nodes, const char *name);

struct view;

/* `policy` is borrowed, here and below, until it is replaced. */
struct view *view_new(const struct policy *policy, mono_ns now);
void view_free(struct view *view); /* Accepts NULL. */
DEFINE_AUTO(view)

/* Has every node merged again: some now, and the rest by view_catch_up or when they report. */
void view_set_policy(struct view *view, const struct policy *policy);
void view_catch_up(struct view *view);

/* Takes over a poll of the controller. Before the first, there is taken to be no scheduler. */
void view_set_allocation(struct view *view, struct allocation *allocation);
const struct allocation *view_allocation(const struct view *view);

/* Takes one message from an agent at the address `peer`. A bad one is counted, changes nothing,
 * and fails with ERR_INVALID. `frames` is read only if there are two. */
MUST_USE bool view_ingest(struct view *view, const struct bytes *frames, size_t n_frames,
                          const char *peer, mono_ns now, struct error *err);

/* The latest node whose load came without its inventory, if any has since the last call. */
char *view_take_unmatched(struct view *view, struct arena *arena);

struct node_list view_nodes(struct view *view);
struct node *view_find(const struct view *view, const char *name); /* NULL if not in the list. */

/* Returns the names of the nodes dropped. */
struct strings view_forget(struct view *view, struct arena *arena, const struct hostlist *names);

const struct policy *view_policy(const struct view *view);
const struct view_counters *view_counters(const struct view *view);
