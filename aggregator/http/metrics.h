/* What /metrics holds, as tables. A new metric is one row in metrics.c or metrics_dcgm.c. */
#pragma once
#include "http/metrics_table.h"

/* "gpuroll" or "dcgm". Fails with ERR_INVALID. */
const struct metrics_format *metrics_find_format(const char *name, struct error *err);

bool metrics_is_counter(const struct metric *metric);

/* An adapter's own labels. */
const char *metrics_identify_adapter(struct arena *arena, const Pb__NodeAdapters *node,
                                     const Pb__Nic *nic);
