/* The links, limits and adapters of invented nodes, healthy or with a scenario's faults. They are
 * reported as an agent would report them. */
#pragma once
#include "sim/node.h"

/* Adds each device's firmware and Card, and the node's adapters. */
void sim_describe_hardware(struct arena *arena, const struct sim_node *node,
                           Pb__Inventory *inventory);

/* Adds link traffic to a healthy sample, and then the effects of the GPU's faults. */
void sim_measure_health(struct arena *arena, const struct sim_node *node, const struct sim_gpu *gpu,
                        Pb__GpuLoad *load);

void sim_measure_adapters(struct arena *arena, const struct sim_node *node, Pb__Load *load);
