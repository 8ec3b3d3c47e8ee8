/* What a frequency spec means on each GPU, as a table. */
#pragma once
#include "render/table.h"
#include "wire/message.h"

void render_clocks(FILE *out, enum output_format format, Pb__GpuClocks *const *gpus, size_t count);
