/* Reads the watch's mirror in place, because 80,000 GPUs are too many to copy for each frame. What
 * these functions return is valid until the watch is next called. */
#pragma once
#include "cli/top/usage.h"

#include <gpuroll.h>

/* Reading in place needs a library that was built from the same schema. */
MUST_USE bool watched_check_library(struct error *err);

const Pb__NodeState *watched_node(const struct gpuroll_watch *watch, size_t index);

/* These return NULL if the node or GPU is no longer known. */
const Pb__NodeState *watched_find_node(const struct gpuroll_watch *watch, const char *name);
const Pb__Gpu *watched_find_gpu(const struct gpuroll_watch *watch, const char *node,
                                const char *id);

double watched_memory_percent(const Pb__Gpu *gpu);

bool watched_is_unclaimed(const Pb__Gpu *gpu, const Pb__Holder *holder);

/* Whether the card's figures are those of this holder or unclaimed use. Accepts NULL. */
bool watched_has_whole(const Pb__Gpu *gpu, const Pb__Holder *holder);

/* These return "(hidden)" where the aggregator hides names. Unclaimed use has the id "unclaimed".
 */
const char *watched_holder_id(const Pb__Gpu *gpu, const Pb__Holder *holder);
const char *watched_holder_user(const Pb__Holder *holder);

struct use {
    double busy_percent, memory_bytes;
};

/* The load and memory of one GPU. If `holder` has only part of it, they are that holder's own. */
struct use watched_use(const struct usage *usage, const Pb__Gpu *gpu, const Pb__Holder *holder);

/* 1 if the GPU's agent calls it idle, 0 if it is working, and NAN if that is unknown. */
double watched_idle(const Pb__Gpu *gpu);
