/* One request about clocks, from start to end. It waits on drivers, the disk and aggregators, so
 * the running agent gives it to a worker: `gpuroll-agent freq-worker`, with the FreqJob as its
 * standard input and the caller's connection, if there is one, as WORKER_REPLY_FD. */
#pragma once
#include "settings.h"

#include <gpuroll_local.pb-c.h>

#define FREQ_WORKER_COMMAND "freq-worker"
#define WORKER_REPLY_FD 3

/* A job for a caller who may do anything. It borrows from all of the arguments. */
Pb__FreqJob *freq_job_new(struct arena *arena, const struct settings *settings,
                          struct collection collection, Pb__FreqOrder *request);

/* What the request's spec means, with no change. */
Pb__FreqResult *freq_job_resolve(struct arena *arena, const Pb__FreqJob *job, struct error *err);

/* Sets or resets. If that takes longer than FREQ_DEADLINE, the process exits. */
Pb__FreqResult *freq_job_run(struct arena *arena, const Pb__FreqJob *job, struct error *err);

/* The worker's main(). */
int freq_worker_main(void);
