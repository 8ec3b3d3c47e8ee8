/* A node's hardware as the merge sees it, and what Slurm's detectors would make of it. */
#pragma once
#include "gres/record.h"

/* A GPU, or a slice or partition of one, as its agent found it. */
struct gres_gpu {
    unsigned vendor;     /* GRES_NVIDIA, GRES_AMD or GRES_INTEL. */
    const char *model;   /* NULL if unknown. */
    const char *profile; /* Of a slice or partition. */
    size_t card;         /* The same for the slices of one card. */
    bool slice, integrated;
    bool driverless;      /* So it has no files, and no detector finds it. */
    struct strings files; /* Those that a detector gives. None if they are unknown. */
    struct strings all_files;
    const char *cores;
    bool seen_by_nvml;       /* So its MIG layout and its links are known. */
    const uint32_t *nvlinks; /* To each card, by `card`. May be NULL. */
};

enum gres_presence {
    GRES_PRESENT,
    GRES_ABSENT,
    GRES_UNSEEN,
};

struct gres_node {
    const char *name;
    const struct gres_gpu *gpus; /* In PCI order. */
    size_t n_gpus;
    bool offline; /* Nothing is known of its hardware, so `gpus` being empty says nothing. */
    const uint32_t *socket_cores;
    size_t n_sockets; /* 0 if unknown. */

    /* Whether a device file exists. Offline, NULL takes all of them to. */
    enum gres_presence (*find_file)(const void *context, const char *path);
    const void *context;

    /* What a fake_gpus.conf puts in place of every detector. NULL if there is none. */
    const struct gres_list *fake_gpus;
};

/* The GPU's type where nothing configures one: its model, and its profile if it has one. */
char *gres_gpu_type(struct arena *arena, const struct gres_gpu *gpu);

/* The sharing record of the GPU at `index`. */
struct gres_record gres_gpu_record(struct arena *arena, const struct gres_node *node, size_t index);

/* Whether it is an integrated GPU beside a discrete one, which is seldom meant for jobs. */
bool gres_is_secondary(const struct gres_node *node, const struct gres_gpu *gpu);

/* What one value of AutoDetect finds. */
struct detection {
    bool ran;   /* If not, the configured GPUs stand as they are. */
    bool blind; /* The detector may find more than the agent could. */
    struct gres_list gpus;
};

/* `autodetect` is a valid value in lower case, or NULL. */
struct detection gres_detect(struct gres_work *work, const struct gres_node *node,
                             const char *autodetect, struct gres_source source);

/* Whether Slurm's name for the GPU may differ from ours. */
bool gres_name_is_uncertain(const struct gres_gpu *gpu);

/* Reads Slurm's fake_gpus.conf: "name|cpu count|cores|links|file|uuid|flags" on each line. */
MUST_USE bool gres_parse_fake_gpus(struct gres_work *work, const char *path, const char *text,
                                   struct gres_list *out);
