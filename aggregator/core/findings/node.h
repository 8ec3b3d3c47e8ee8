/* Finds all that is wrong on one node. `problems`, `node` and the stream show the result,
 * which lacks what is silenced. */
#pragma once
#include "core/placement/read_context.h"

Pb__ProblemsReply *findings_of_node(struct read_context context, const struct node *node);
Pb__ProblemsReply *findings_with_silenced(struct read_context context, const struct node *node);
