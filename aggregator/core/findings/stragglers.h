/* Says which GPUs hold up a running job, and whether the job looks stuck. */
#pragma once
#include "core/placement/filter.h"
#include "core/placement/read_context.h"

/* The filter names the job. Only GPUs that it holds whole, on fresh nodes, are looked at. */
void stragglers_find(struct read_context context, const struct filter *filter,
                     Pb__JobOutput *reply);
