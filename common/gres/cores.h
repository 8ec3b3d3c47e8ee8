/* Slurm's abstract cores: sockets in order, cores in order within each, threads not counted. They
 * are hwloc's logical numbers, so things are in the order of their lowest CPU number. */
#pragma once
#include "base/arena.h"
#include "base/idset.h"

/* One online CPU. The three ids are only compared for equality; `core` within a package. */
struct cpu_thread {
    uint32_t cpu;
    int64_t package, numa_node, core;
};

struct core_map {
    const struct cpu_thread *threads;
    uint32_t *cores; /* The abstract core of each thread. */
    size_t n_threads;
    uint32_t *socket_cores; /* How many cores each socket has. */
    size_t n_sockets;
};

/* `threads` is borrowed, and in rising order of `cpu`. */
struct core_map core_map_build(struct arena *arena, const struct cpu_thread *threads, size_t count);

/* Range text of the cores that have a thread in `cpus`, or NULL if there are none. */
char *core_map_convert(struct arena *arena, const struct core_map *map, const struct idset *cpus);
