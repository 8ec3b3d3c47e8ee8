/* The state of an invented node, and the faults that it can have. */
#pragma once
#include "wire/message.h"

#define SIM_MAX_GPUS 64

struct sim_model {
    Pb__Vendor vendor;
    const char *name, *pci_id;
    uint64_t memory_mib;
    double power_limit_watts;
    uint32_t graphics_clock_mhz, memory_clock_mhz;
    uint32_t pcie_generation, links, slowdown_celsius;
    const char *firmware;
};

/* What a scenario can do. Those up to SIM_MISSING_ADAPTER change the inventory, and those from
 * SIM_HUNG_DRIVER on hit a whole node. */
enum sim_fault {
    SIM_LINKS_DOWN,
    SIM_LOW_POWER_LIMIT,
    SIM_ODD_FIRMWARE,
    SIM_ODD_DRIVER,
    SIM_ECC_OFF,
    SIM_MISSING_ADAPTER,
    SIM_PORT_DOWN,
    SIM_SLOW_PORT,
    SIM_NARROW_PCIE,
    SIM_CORRECTED_ERRORS,
    SIM_RISING_ERRORS,
    SIM_HOT_GPU,
    SIM_THROTTLED_GPU,
    SIM_LOST_GPU,
    SIM_HUNG_DRIVER,
    SIM_SILENT_NODE,
    SIM_PARALLEL_JOB,
    SIM_STUCK_COLLECTIVE,
};

struct sim_gpu {
    uint32_t faults;    /* A bit for each sim_fault that it, or the adapter beside it, has. */
    uint64_t faulty_ms; /* For how long it has had the oldest of them. */
    bool working;
    uint32_t steps_left; /* Until it starts or stops working. */
    double busy_percent, memory_fraction, energy_joules;
    uint32_t job, user; /* The job is 0 if nobody holds it. */
    uint64_t phase_ms;  /* How long the current phase has lasted. */
};

struct sim_node {
    const char *name;
    uint64_t rack;
    const struct sim_model *model;
    uint64_t random;
    uint64_t serial; /* Goes into its UUIDs. */
    struct sim_gpu *gpus;
    size_t n_gpus;
    uint32_t working_percent; /* The chance that a GPU works in each phase. */
    bool has_adapters;        /* One for each GPU. */
    bool silent;
    uint32_t parallel_job; /* The scenario's job that has all its GPUs, or 0. */
    uint64_t parallel_job_ms;
};

static inline bool sim_has(const struct sim_gpu *gpu, enum sim_fault fault)
{
    return gpu->faults >> fault & 1;
}
