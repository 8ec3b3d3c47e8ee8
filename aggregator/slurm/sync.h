/* Joins the poller to the core: hands over each poll, and drains and resumes as the core plans. */
#pragma once
#include "slurm/poller.h"

struct slurm_options {
    bool enabled;
    mono_ns interval, timeout;
    const char *bin_dir; /* Where Slurm's commands are, or NULL if they are on the PATH. */
    enum drain_mode drain;
    struct drain_rules drain_rules;
};

struct slurm_sync;

/* Makes the allocation of Slurm's nodes unknown until the first poll. */
struct slurm_sync *slurm_sync_start(struct core *core, const struct slurm_options *options,
                                    mono_ns now, struct error *err);
void slurm_sync_stop(struct slurm_sync *sync); /* Accepts NULL. */

/* Takes the next poll, if there is one. It does not block. */
void slurm_sync_tick(struct slurm_sync *sync, mono_ns now);

/* Does a short slice of what that poll calls for, and returns whether more is left. Accepts NULL.
 * Only the options for draining may change between calls. */
bool slurm_sync_work(struct slurm_sync *sync, const struct slurm_options *options, mono_ns now);

/* Whether the controller runs with PrivateData=jobs, whatever the files say. Accepts NULL. */
bool slurm_sync_hides_jobs(const struct slurm_sync *sync);
