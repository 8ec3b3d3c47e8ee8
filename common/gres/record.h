/* GRES records, and the notes that merging them leaves. A *sharing* record is a `gpu`; a *shared*
 * record is `shard` or `mps`, a counted slice of one GPU. Everything lives in the caller's arena or
 * is borrowed from the input. */
#pragma once
#include "base/arena.h"

#define GRES_GPU "gpu"
#define GRES_SHARD "shard"
#define GRES_MPS "mps"

enum gres_flag {
    GRES_ONE_SHARING = 1 << 0,    /* Shares may be in use on one GPU of the node at a time. */
    GRES_MULTIPLE_FILES = 1 << 1, /* Its files together are one device. */
    GRES_FROM_BUDGET = 1 << 2,    /* Only slurm.conf stands behind it. */
};

/* The line that something comes from. No file if it was detected. */
struct gres_source {
    const char *file;
    unsigned line;
};

struct gres_record {
    const char *name;
    uint64_t count;
    const char *type; /* This and the other strings are NULL where there is none. */
    struct strings files;
    const char *cores;
    const char *links;
    unsigned flags;
    /* The detected GPU that it is, or is a slice of: that GPU's position in the node's list, from
     * 1. Such a record counts as having a file even if its files are unknown. */
    size_t gpu;
    struct gres_source source;
};

struct gres_list {
    struct gres_record *items;
    size_t count;
};

struct gres_note {
    const char *code;
    bool fatal; /* slurmd would exit. */
    struct gres_source source;
    const char *message;
};

/* What every step of a merge is given: where to allocate, and where to complain. */
struct gres_work {
    struct arena *arena;
    struct gres_note *notes;
    size_t n_notes;
};

void gres_add(struct gres_work *work, struct gres_list *list, struct gres_record record);

PRINTF_LIKE(4, 5)
void gres_warn(struct gres_work *work, const char *code, struct gres_source source,
               const char *format, ...);

/* Returns false. A merge stops at its first fatal note, which is therefore the last note. */
PRINTF_LIKE(4, 5)
bool gres_fatal(struct gres_work *work, const char *code, struct gres_source source,
                const char *format, ...);

/* Copies `records` and the notes of `from`, with all that they point to, into `to`. A merge makes
 * much on the way, and this lets it be dropped. */
struct gres_list gres_keep(struct gres_work *to, const struct gres_work *from,
                           struct gres_list records);

bool gres_is(const struct gres_record *record, const char *name);
bool gres_name_is_shared(const char *name);

/* The type that Slurm's detectors make of a model: lower case, '_' for spaces. Accepts NULL. */
char *gres_type_of_model(struct arena *arena, const char *model);
