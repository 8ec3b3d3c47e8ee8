/* The allocation source for the nodes of a Slurm cluster. */
#pragma once
#include "core/alloc/slurm_snapshot.h"
#include "core/alloc/source.h"

extern const struct alloc_source slurm_source;

/* The node as the controller has it. NULL if it is not listed, or has another source. */
const struct slurm_node *slurm_source_node(const struct node *node);

/* The poll that the node follows now. Slurm must be polled. */
const struct slurm_snapshot *slurm_source_poll(const struct node *node);

/* For each node of the latest poll, the cluster's node or NULL. */
const struct node **slurm_source_match_nodes(const struct alloc *alloc, struct arena *arena);

/* Sets the node's `scheduler_listed` if Slurm lists it now, under any name. */
void slurm_source_note_listing(const struct alloc *alloc, struct node *node);

/* Whether Slurm lists it now, or has listed it and cannot be asked. */
bool slurm_source_may_list(const struct alloc *alloc, const struct node *node);

/* Whether the node is Slurm's for good, and not just while slurm.conf cannot be read. It need not
 * be known. */
bool slurm_source_owns(const struct alloc *alloc, const char *name);

/* Fails as alloc_check_names does. */
MUST_USE bool slurm_source_check_names(const struct slurm_snapshot *snapshot,
                                       const struct job_needs *needs, struct error *err);
