/* The merge of sharing and shared records, as Slurm 26.05 does it. */
#pragma once
#include "gres/record.h"

/* Runs one pass for each of `kinds` (the shared names of GresTypes, in order) over a node's
 * `records`. Afterwards each GPU is a record of its own, in its former order, with at most one
 * shared record of each kind, which has that GPU's files, type and `gpu`.
 *
 * A shared record finds its GPU by `gpu` if it has one, and otherwise by file. One record with
 * neither is spread over all GPUs. Returns false after a fatal note. */
MUST_USE bool gres_share(struct gres_work *work, struct strings kinds, struct gres_list *records);
