/* The watch's mirror, read in place, since 80,000 rows are too many to copy for a frame. What these
 * return is valid until the watch is next called. */
#pragma once
#include "wire/message.h"

#include <gpuroll.h>

/* Reading in place needs a library that was built from the same schema. */
MUST_USE bool rows_check_library(struct error *err);

const Pb__NodeState *rows_node(const struct gpuroll_watch *watch, size_t index);

/* NULL if it has gone. */
const Pb__NodeState *rows_find_node(const struct gpuroll_watch *watch, const char *name);
const Pb__Gpu *rows_find_gpu(const struct gpuroll_watch *watch, const char *node, const char *id);

/* An optional number, or NAN. Throughout `top`, NAN means unknown. */
#define FIGURE(message, field)                                                                     \
    ((message) && (message)->has_##field ? (double)(message)->field : (double)__builtin_nan(""))

double row_memory_percent(const Pb__Gpu *gpu);

/* What a site hides gets a word in its place. */
const char *holder_name(const Pb__Holder *holder);
const char *holder_user(const Pb__Holder *holder);

struct use {
    double busy_percent, memory_bytes;
};

/* What a holder uses now, or with NULL the whole GPU. A sharer has only its own processes. */
struct use row_use(const Pb__Gpu *gpu, const Pb__Holder *holder);
