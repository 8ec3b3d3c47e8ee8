/* A gres.conf: parsed once for all nodes, and then read for one. */
#pragma once
#include "gres/hardware.h"
#include "gres/host_index.h"
#include "gres/syntax.h"

struct gres_line {
    struct gres_source source;
    struct conf_pairs pairs; /* After the first, which is Name or NodeName. */
    const char *name;        /* NULL if it has none. */
};

struct autodetect {
    const char *value; /* In lower case. NULL if none is set. */
    struct gres_source source;
};

struct gres_conf {
    struct gres_work
        parse; /* Its notes hold for every node. After a fatal one, nothing else does. */
    const char *path;
    struct autodetect autodetect;
    struct gres_line *common; /* The lines that start with Name. */
    size_t n_common;
    struct gres_line *by_node; /* Those that start with NodeName. */
    size_t n_by_node;
    struct host_index index;
};

struct gres_conf *gres_conf_parse(struct arena *arena, struct conf_reader reader, const char *path);

/* Checks an AutoDetect value. Its `value` is NULL, after a note, if Slurm does not know it. */
struct autodetect gres_conf_autodetect(struct gres_work *work, const char *text,
                                       struct gres_source source);

/* The records that the node's lines give, in Slurm's order, and its detector. `types` is GresTypes,
 * or NULL to take every name. Returns false after a fatal note. */
MUST_USE bool gres_conf_records(struct gres_work *work, const struct gres_conf *conf,
                                const struct gres_node *node, const struct strings *types,
                                struct gres_list *records, struct autodetect *autodetect);
