/* How the commands show the past to people. */
#pragma once
#include "cli/invocation.h"
#include "render/table.h"

/* A bar for each load, and a dot for one that is negative, which means unknown. */
char *past_sparkline(struct arena *arena, const int32_t *percents, size_t count);

/* Exact in CSV. People get "9,210", "12.5" or "0.03". */
void past_amount_cell(const struct invocation *call, struct table *table, bool known,
                      double amount);

/* The lines that sum up a job's past: its totals, its load, advice, and its earlier runs. */
void past_print_job(struct arena *arena, const Pb__JobOutput *reply);

/* The GPUs of a job that has ended. */
void past_print_gpus(const struct invocation *call, const Pb__JobOutput *reply);
