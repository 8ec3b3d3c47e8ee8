/* A source of facts about GPUs. A new one is a file here and a row in the collector's table.
 * Backends keep no globals and read files only through the sysroot. They do not fail: what cannot
 * be read stays absent, and what an admin should know becomes a finding. */
#pragma once
#include "base/clock.h"
#include "survey.h"

/* One round of measurements. */
struct sample {
    struct arena *arena;
    const struct survey *survey;
    mono_ns now;
    Pb__GpuLoad **loads; /* One for each of the survey's GPUs. */
};

static inline struct dir sample_dir(const struct sample *sample, const char *path)
{
    return (struct dir){sample->survey->root, sample->arena, path};
}

/* Any of the functions may be NULL. */
struct backend {
    void *(*open)(void);
    void (*close)(void *state);

    /* Text that changes when a discovery would find something else. It is asked for at every
     * sample, so it must be cheap and wake no GPU. */
    const char *(*fingerprint)(void *state, const struct sample *sample);

    /* Adds GPUs to the survey, or adds to what earlier backends found. */
    void (*discover)(void *state, struct survey *survey);

    void (*sample)(void *state, struct sample *sample);
};

extern const struct backend pci_bus_backend, nvidia_proc_backend, amdgpu_backend, pci_names_backend;
