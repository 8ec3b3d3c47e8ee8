/* GPU rows as a table. */
#pragma once
#include "render/table.h"
#include "wire/message.h"

void render_gpus(FILE *out, enum output_format format, Pb__Gpu *const *gpus, size_t count);

/* The row's state in one word: for an unavailable GPU, the reason. NULL if it has neither. */
const char *gpu_state_word(struct arena *arena, const Pb__Gpu *gpu);
enum tone gpu_state_tone(const Pb__Gpu *gpu);
