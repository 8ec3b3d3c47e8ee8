/* Decides from a GPU's samples whether it is in use, and by what. docs/states.md gives the rules.
 */
#pragma once
#include "base/clock.h"
#include "wire/load.h"

struct use_rules {
    uint64_t memory_percent, memory_bytes; /* Memory counts as use when it is over both. */
    bool allow_unknown; /* A GPU whose use cannot be seen may be free without a scheduler too. */
};

#define USE_DEFAULT_RULES ((struct use_rules){.memory_percent = 5, .memory_bytes = GIB})

/* What is known of one GPU's use. It starts zeroed. */
struct use {
    bool in_use : 1;
    bool explained : 1;   /* A listed process is a user, or the GPU is held. */
    bool by_process : 1;  /* A listed process is a user. */
    bool unexplained : 1; /* It is in use, and no process accounts for that. */
    bool invisible : 1;   /* It is not known to be in use, but no use could have been seen. */
    bool measured : 1;    /* The sample had a load, so the next is not the first. */
    uint8_t busy_samples; /* A bit for each recent sample with stray load, the latest lowest. */
};

struct use_sample {
    const Pb__Device *device;
    const Pb__GpuLoad *load;
    mono_ns interval;
    bool memory_is_numa; /* From use_memory_is_numa, which is too slow to ask for each sample. */
    bool held; /* By a job or claim, whose load must not count against the GPU once it has ended. */
    bool after_gap; /* Samples were missed since the previous one. */
};

/* Whether its memory is a NUMA node of the host, whose pages stay used after a process ends. */
bool use_memory_is_numa(const Pb__Device *device);

struct use use_judge(struct use previous, const struct use_sample *sample,
                     const struct use_rules *rules);

/* Whether this process alone would make a GPU count as in use. */
bool use_by_process(const Pb__Process *process, const Pb__Device *device,
                    const struct use_rules *rules);

/* The processes to name when asked who uses a GPU. They are borrowed. */
struct users_processes {
    const Pb__Process *items[MAX_PROCESSES_PER_GPU];
    size_t count;
};

/* Display servers, monitors and small graphics clients are left out. `use` is this sample's. */
void use_list_processes(struct use use, const Pb__Device *device, const Pb__GpuLoad *load,
                        const struct use_rules *rules, struct users_processes *out);

/* Adds the process to the GPU's program of the same user, name and job, and returns that. */
Pb__Program *use_add_program(struct arena *arena, Pb__Gpu *gpu, const Pb__Process *process);
void use_sort_programs(Pb__Gpu *gpu);

/* The user's name, or else the numeric id, which is written to `digits`. NULL if neither is known.
 */
#define UID_TEXT_BYTES sizeof("4294967295")
const char *use_process_user(const Pb__Process *process, char digits[UID_TEXT_BYTES]);
