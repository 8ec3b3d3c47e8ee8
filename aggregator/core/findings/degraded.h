/* Finds the degraded hardware that a node's own reports show, and keeps that in the node. */
#pragma once
#include "core/cluster/cluster.h"

/* Call it for each load that has been applied. A healthy node costs next to nothing. */
void degraded_take_load(struct cluster *cluster, struct node *node, const Pb__Load *load,
                        struct arena *scratch);

/* A finding with the severity and the fix that go with one of wire/degraded.h's codes. */
Pb__Finding *degraded_finding(struct arena *arena, const char *code, const char *message);
