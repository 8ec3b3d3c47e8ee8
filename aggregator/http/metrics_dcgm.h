/* The metrics under dcgm-exporter's names and labels, for dashboards that were made for it. */
#pragma once
#include "http/metrics_table.h"

extern const struct metrics_format metrics_dcgm_format;
