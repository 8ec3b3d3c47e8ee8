/* Keeps what the mirror does not: when each node last reported, and its recent loads. Engines and
 * processes are kept for one GPU only. */
#pragma once
#include "base/clock.h"
#include "cli/top/watched.h"

#define TRAIL_LENGTH 64

/* The latest percentages, one for each report. A zeroed trail is empty. */
struct trail {
    uint8_t points[TRAIL_LENGTH];
    uint8_t next, count;
};

void trail_add(struct trail *trail, double percent);
double trail_at(const struct trail *trail, size_t back); /* 0 is the latest. */

struct gpu_trails {
    struct trail busy, memory;
};

struct history;

struct history *history_new(void);
void history_free(struct history *history); /* Accepts NULL. */

/* Call this for each update, after the mirror has applied it. */
void history_take(struct history *history, const struct gpuroll_watch *watch,
                  const Pb__Update *update, mono_ns now);

double history_age_ms(struct history *history, const char *node, mono_ns now);

/* Adds a sample of the one GPU whose engines and processes are kept. `load` may be NULL. */
void history_take_parts(struct history *history, const Pb__GpuLoad *load);
void history_forget_parts(struct history *history);

/* NULL if nothing is known. */
const struct gpu_trails *history_of_gpu(const struct history *history, const Pb__Gpu *gpu);
const struct trail *history_of_engine(const struct history *history, const Pb__Engine *engine);
const struct trail *history_of_process(const struct history *history, const Pb__Process *process);

/* "render", "video 1", "copy 0 tile 1". */
char *history_engine_name(struct arena *arena, const Pb__Engine *engine);
