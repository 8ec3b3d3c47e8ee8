/* The interface of a backend, which is one source of facts about GPUs. To add one, write a file
 * here and add a row to the table in collector.c.
 *
 * Backends keep no globals and read files only through the sysroot. They do not fail: what cannot
 * be read stays absent, and what an admin should know becomes a finding. */
#pragma once
#include "backends/gpu_fd_scan.h"
#include "counters.h"
#include "discovery.h"
#include "faults.h"

/* One round of measurements. */
struct sample {
    struct arena *arena;
    const struct discovery *discovery;
    mono_ns now;
    struct counters *counters;
    struct faults *faults;
    Pb__NvmlEvent **xids; /* The Xids that NVML has reported in this round. */
    size_t n_xids;
    struct gpu_fd_scanner *scanner;
    const struct gpu_fd_scan *fd_scan; /* NULL until a backend asks for it. */
    bool fd_scan_complete;             /* The scan has every process that has a GPU open. */
    Pb__Load *load;
    Pb__GpuLoad **loads; /* The GPUs of `load`, one for each GPU of the discovery. */
    bool
        links_due; /* It is time to read the state of links, which costs too much for each round. */
    bool inventory_changed; /* A backend has changed a Card. */
    bool incomplete;        /* A backend is still starting, so this must not be published. */
};

struct dir sample_dir(const struct sample *sample, const char *path);

/* Scans for open GPU device files, normally once a sample. A backend sets `force_full_scan` to
 * force a thorough scan when nothing else would show that a GPU is in use. */
const struct gpu_fd_scan *sample_scan_gpu_fds(struct sample *sample, bool force_full_scan);

/* False in a container with a PID namespace of its own, and where /proc hides processes. */
bool sample_sees_every_process(const struct sample *sample);

/* Adds a warning, unless the sample has the same one already. */
PRINTF_LIKE(4, 5)
void sample_warn(struct sample *sample, const char *code, const char *fix, const char *format, ...);

/* Any of the functions may be NULL. */
struct backend {
    void *(*open)(void);
    void (*close)(void *state);

    /* Called at the start of each round. Returns a fingerprint: text that changes whenever a new
     * discovery would find something different. It must be quick and must not wake a GPU. */
    const char *(*refresh)(void *state, const struct sample *sample);

    /* Adds GPUs to the discovery, or adds to what earlier backends found. */
    void (*discover)(void *state, struct discovery *discovery);

    void (*sample)(void *state, struct sample *sample);

    /* Closes everything that it holds of a driver, until the next round. Returns false if it could
     * not. */
    bool (*release_driver)(void *state);

    /* For a capture: adds files that replace what the backend read from outside the sysroot. */
    void (*record)(void *state, struct arena *arena, struct extra_files *files);
};

extern const struct backend pci_bus_backend, nvidia_proc_backend, nvml_backend, xid_backend,
    nvidia_users_backend, amdgpu_backend, intel_backend, clock_tables_backend, rdma_backend,
    slurm_inputs_backend, pci_names_backend, card_symptoms_backend, adapter_symptoms_backend;
