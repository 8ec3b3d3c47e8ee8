/* The thread that talks to Slurm, through the site's own commands: once for all clients, and never
 * on the loop that serves them. */
#pragma once
#include "drain_queue.h"

struct slurm_poller;

/* It also carries out the actions in `drains` (borrowed) that a node's state still allows. */
struct slurm_poller *slurm_poller_start(mono_ns interval, mono_ns timeout,
                                        struct drain_queue *drains, struct error *err);
void slurm_poller_stop(struct slurm_poller *poller); /* Accepts NULL. */

/* The newest poll, if there has been one since the last call. Does not block. */
struct slurm_snapshot *slurm_poller_take(struct slurm_poller *poller);
