/* Faults that a file injects into the simulated fleet at given times. */
#pragma once
#include "base/clock.h"
#include "sim/fleet.h"

struct fault;

struct scenario {
    struct fault *faults;
    size_t n_faults;
    bool needs_adapters;
};

/* `n_gpus` is how many each node has. Fails with ERR_INVALID, naming the file and line. */
MUST_USE bool scenario_load(struct arena *arena, const char *path, size_t n_gpus,
                            struct scenario *out, struct error *err);

/* Warns of each fault that names none of `nodes`. That is no error, since several simulators can
 * share one file. */
void scenario_warn_unused(const struct scenario *scenario, const struct sim_node *nodes,
                          size_t n_nodes);

/* Gives `node` exactly the faults that hold at `elapsed` since the start. Returns whether that
 * changes its inventory. */
bool scenario_apply(const struct scenario *scenario, mono_ns elapsed, struct sim_node *node);
