/* What reading and merging a configuration finds wrong with it. */
#pragma once
#include "base/arena.h"

/* The line that something comes from. No file if it was detected. */
struct gres_source {
    const char *file;
    unsigned line;
};

enum gres_level {
    GRES_UNCHECKED, /* The agent could not see what it would take to tell. */
    GRES_WARNING,
    GRES_ERROR,  /* Slurm runs, but not as was meant. */
    GRES_DRAINS, /* The controller would drain the node. */
    GRES_FATAL,  /* slurmd would exit. A merge stops there, so it is the last note. */
};

struct gres_note {
    enum gres_level level;
    const char *code;
    struct gres_source source;
    const char *fix;     /* May be NULL. */
    const char *message; /* Never names the node, so that like notes fold. */
};

/* What every step is given: where to allocate, and where to complain. */
struct gres_work {
    struct arena *arena;
    struct gres_note *notes;
    size_t n_notes;
};

/* Adds `note` with this message. Past a limit, only errors are kept. */
PRINTF_LIKE(3, 4)
void gres_note(struct gres_work *work, struct gres_note note, const char *format, ...);

#define GRES_NOTE(work, level, code, source, fix, ...)                                             \
    gres_note(work, (struct gres_note){level, code, source, fix, NULL}, __VA_ARGS__)
#define GRES_WARN(work, ...) GRES_NOTE(work, GRES_WARNING, __VA_ARGS__)
#define GRES_DIE(work, ...) (GRES_NOTE(work, GRES_FATAL, __VA_ARGS__), false)

/* Adds copies of the notes of `from`. Returns false if one is fatal. */
bool gres_copy_notes(struct gres_work *to, const struct gres_work *from);

/* NULL if there is none. */
const struct gres_note *gres_fatal_note(const struct gres_work *work);
