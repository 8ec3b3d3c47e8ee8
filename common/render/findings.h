/* Findings, as lines for people or as CSV. */
#pragma once
#include "render/table.h"
#include "wire/message.h"

void render_findings(FILE *out, enum output_format format, Pb__Finding *const *findings,
                     size_t count);
