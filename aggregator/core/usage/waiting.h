/* Says what stands between a job that waits and each idle GPU of its type. */
#pragma once
#include "core/alloc/job_lookup.h"
#include "core/placement/filter.h"
#include "core/placement/read_context.h"

/* The result lists only the nodes that the filter takes. The cost is one pass over the nodes. */
Pb__Waiting *waiting_explain(struct read_context context, const struct job_record *record,
                             const struct filter *filter);
