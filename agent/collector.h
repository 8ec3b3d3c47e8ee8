/* Runs the backends, to find the node's GPUs, notice changes and sample them. A GPU that vanishes
 * is reported as lost, with its last known identity, for as long as the collector lives. */
#pragma once
#include "discovery.h"
#include "faults.h"

/* Valid until the next collection. The node's name and the like are left to the publisher. */
struct collection {
    Pb__Inventory *inventory;
    Pb__Load *load;
    bool rediscovered; /* The inventory may differ from the last one. */
    bool incomplete;   /* A driver is still starting. Publish nothing, and collect again soon. */
};

#define INCOMPLETE_RETRY (20 * MILLISECOND)

struct collector;

struct collector *collector_open(const struct collector_options *options, struct error *err);
void collector_free(struct collector *collector); /* Accepts NULL. */
DEFINE_AUTO(collector)

/* Takes new options, which are borrowed, and discovers again at the next collection. The sysroot
 * cannot change. */
void collector_configure(struct collector *collector, const struct collector_options *options);

struct collection collector_collect(struct collector *collector, mono_ns now);

/* Looks at the kubelet's checkpoint, as each collection does. Returns true if it has changed, and
 * so has the latest collection's inventory. */
bool collector_refresh_checkpoint(struct collector *collector);

/* Blocks for one complete collection. */
struct collection collector_collect_once(struct collector *collector);

/* Blocks for two complete collections an interval apart, which a load from counters needs. */
struct collection collector_collect_twice(struct collector *collector);

/* Releases every driver. Until collector_resume, collections read nothing and report each GPU as
 * paused. Returns false if a driver is still held. */
MUST_USE bool collector_pause(struct collector *collector);

/* With `after_reset`, ending a pause also clears the stored faults. */
void collector_resume(struct collector *collector, bool after_reset);

struct faults *collector_faults(const struct collector *collector);

/* Makes each collection write changed faults to the state folder. By default they are only read. */
void collector_save_faults(struct collector *collector);

/* For a capture. */
struct sysroot *collector_sysroot(const struct collector *collector);
struct extra_files collector_record(const struct collector *collector, struct arena *arena);
