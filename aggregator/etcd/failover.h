/* Joins etcd to the core. Threads do all the talking, so the loop never waits for etcd. */
#pragma once
#include "core/core.h"
#include "etcd/options.h"

struct failover;

/* `core` is borrowed. `name` is this aggregator's. Fails with ERR_REFUSED. */
struct failover *failover_start(const struct etcd_options *options, const char *name,
                                struct core *core, struct error *err);

/* The rest accept NULL. This one lets another aggregator lead at once. */
void failover_stop(struct failover *failover);

/* Readable when there is news. */
int failover_fd(const struct failover *failover);

struct failover_outcome {
    uint64_t batch;    /* One that has ended, or 0. */
    bool stepped_down; /* See core_step_down. */
};

/* Tells the core the news. Call it when there is some, and at each tick. Does not block. */
struct failover_outcome failover_collect(struct failover *failover, mono_ns now);

/* As store_writer_write. */
void failover_write(struct failover *failover, bool awaited, mono_ns now);
