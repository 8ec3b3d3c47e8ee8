/* What a command prints: the choice of format, and whether the printing worked. */
#pragma once
#include "base/flags.h"

enum output_format {
    OUTPUT_TEXT,
    OUTPUT_CSV,
    OUTPUT_JSON,
};

/* From --json and --csv. */
MUST_USE bool output_format_read(const struct flags *flags, enum output_format *out,
                                 struct error *err);

/* Flushes standard output. A full disk must not pass for an empty answer. */
MUST_USE bool output_finish(struct error *err);
