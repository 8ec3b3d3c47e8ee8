/* The thread that talks to Slurm, through the site's own commands: once for all clients, and never
 * on the loop that serves them. */
#pragma once
#include "base/error.h"
#include "core/core.h"

struct slurm_poller;

struct slurm_poller *slurm_poller_start(mono_ns interval, mono_ns timeout, struct error *err);
void slurm_poller_stop(struct slurm_poller *poller); /* Accepts NULL. */

/* The newest poll, if there has been one since the last call. Does not block. */
struct slurm_snapshot *slurm_poller_take(struct slurm_poller *poller);

/* Has the thread carry out an action, if the node's state still allows it, and log that. */
void slurm_poller_act(struct slurm_poller *poller, const struct drain_action *action);

/* Gives an action that has failed, with the cause as its `reason`. Does not block. */
bool slurm_poller_take_failure(struct slurm_poller *poller, struct drain_action *out);

/* An action whose turn comes after this time is not carried out. */
void slurm_poller_allow_acting(struct slurm_poller *poller, mono_ns until);
