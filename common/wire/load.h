/* Helpers for filling in a GpuLoad, which is one sample of one GPU. */
#pragma once
#include "wire/message.h"

#define MAX_PROCESSES_PER_GPU 256

/* Opening a GPU takes a little memory by itself, so this much is no sign of use. */
#define TOKEN_MEMORY_BYTES (16 * MIB)

/* The threshold for any engine. It is low, so that light work is never called idle. */
#define WORKING_PERCENT 1

/* Whether the GPU or any of its engines works, which ends its idle time. */
bool load_is_working(const Pb__GpuLoad *load);

/* Finds or adds the process with this pid. If the list is full, it is marked as incomplete and an
 * idle process is dropped to make room. Returns NULL if none is idle. */
Pb__Process *load_find_process(struct arena *arena, Pb__GpuLoad *load, uint32_t pid);

Pb__Engine *load_add_engine(struct arena *arena, Pb__GpuLoad *load, const char *class);

/* Sorts the engines by class, instance, tile and GT, and sets busy_percent to that of the busiest.
 * If some engine's load is unknown, that is marked as a lower bound. */
void load_summarize_engines(Pb__GpuLoad *load);

/* Borrows the engines of `from`. Also copies its busy_percent, source and bound, unless `load`
 * already has a busy_percent. */
void load_take_engines(Pb__GpuLoad *load, const Pb__GpuLoad *from);

/* Removes a process if it has no load and holds no more than TOKEN_MEMORY_BYTES. */
void load_drop_idle_process(Pb__GpuLoad *load, uint32_t pid);

/* Sets the condition, unless the load has one that is earlier in the Reason enum. `detail` is
 * borrowed, and may be NULL. */
void load_set_condition(Pb__GpuLoad *load, Pb__Reason condition, const char *detail);

/* Sets the condition `unusable`, unless the load already has a condition. The strings are
 * borrowed. */
void load_set_unusable(Pb__GpuLoad *load, const char *cause, const char *fix);

/* Makes a load for a slice of `card`. It has the card's health and condition, and the card's
 * temperature and power in the card_* fields. */
Pb__GpuLoad *load_of_slice(struct arena *arena, const Pb__GpuLoad *card);

/* Rounds to a tenth, and caps at 100. A counter and the clock are read moments apart, so their
 * ratio can overshoot. */
double load_round_percent(double percent);
