/* The node's CPUs, and which of them each GPU is near. */
#pragma once
#include "survey.h"

/* Gives the survey its CPU topology, and each GPU its NUMA node, CPUs and abstract cores. Slurm
 * leaves the efficiency cores of a hybrid CPU out of the count unless it is told otherwise. */
void cpu_topology_discover(struct survey *survey, bool count_efficiency_cores);
