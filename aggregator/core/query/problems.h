/* The part of `problems` that the stream has from no node. */
#pragma once
#include "core/query/query.h"

/* The findings about the aggregator itself, and about nodes that have never reported. It reads
 * nothing of the query's caller or request. `n_nodes` becomes how many nodes they name. */
Pb__ProblemsReply *problems_of_no_node(const struct query *query, size_t *n_nodes);
