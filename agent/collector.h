/* Runs the backends: finds the node's GPUs, notices when they change, and samples them. A GPU that
 * vanishes keeps its place and its last known identity, as lost, for the life of the collector. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

struct collector_options {
    const char *sysroot; /* NULL for this machine. */
    bool efficiency_cores;
};

/* Valid until the next collection. The node's name and the like are left to the publisher. */
struct collection {
    Pb__Inventory *inventory;
    Pb__Load *load;
    bool rediscovered; /* The inventory may differ from the last one. */
};

struct collector;

struct collector *collector_open(const struct collector_options *options, struct error *err);
void collector_free(struct collector *collector); /* Accepts NULL. */
DEFINE_AUTO(collector)

/* Takes new options, which are borrowed, and discovers again at the next collection. The sysroot
 * cannot change. */
void collector_configure(struct collector *collector, const struct collector_options *options);

struct collection collector_collect(struct collector *collector, mono_ns now);
