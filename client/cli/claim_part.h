/* `run --claim`: chooses the part of an existing claim that one command runs on.
 *
 * The aggregator knows only the whole claim. The runs on a node divide it among themselves with
 * named locks, which end with their process. Each run also holds a lock under its own name, and
 * passes that name on in RUN_VARIABLE. A run that its command starts then divides that run's part,
 * and not the whole claim. */
#pragma once
#include "cli/invocation.h"

#define RUN_VARIABLE "GPUROLL_RUN"

struct claim_part {
    const Pb__Claim *claim;    /* With one place, which has only this run's GPUs and shares. */
    const char *enclosing_run; /* The run under the same claim that started this one, or NULL. */
};

/* Takes what --gres and --gpu ask for, or else all that the claim has on `node`, until this process
 * ends. With --wait, it waits for other runs to leave. */
MUST_USE bool claim_part_take(struct invocation *call, const char *id, const Pb__NodeReply *node,
                              struct claim_part *out);

/* Names this run, until the process ends. `own_claim` is the id of a claim that the run has made
 * for itself, or NULL. */
void claim_part_name_run(struct arena *arena, const char *own_claim);

/* Tells the runs that this one's command starts, which know only the old id, of the new claim. */
void claim_part_note_new_claim(struct arena *arena, const char *id);

bool claim_part_run_is_alive(const char *name); /* Accepts NULL. */

/* A sentence about a claim of the caller's on `node` that --claim could use, or NULL. */
const char *claim_part_suggest(const struct invocation *call, const char *node);
