/* Numbers with units, as people write and read them. Parsers fail with ERR_INVALID. */
#pragma once
#include "base/arena.h"
#include "base/clock.h"
#include "base/error.h"

/* "500ms", "1.5s", "10m", "1h30m", "2d", from `min` to `max`. The unit is required. */
MUST_USE bool parse_duration(const char *text, mono_ns min, mono_ns max, mono_ns *out,
                             struct error *err);

/* "40G", "1.5GiB", "512mb", "100B", "0". Every unit is a power of 1024, as GPU memory is sold. */
MUST_USE bool parse_size(const char *text, uint64_t *out, struct error *err);

/* "5", "2.5" or "5%", from 0 to 100. */
MUST_USE bool parse_percent(const char *text, double *out, struct error *err);

/* A whole number from `min` to `max`. */
MUST_USE bool parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *out,
                          struct error *err);

char *format_duration(struct arena *arena, mono_ns duration); /* "0.4s", "14m", "6h00m" */
char *format_duration_ms(struct arena *arena, uint64_t duration_ms);
char *format_size(struct arena *arena, uint64_t bytes); /* "637M", "1.4G", "80G" */

/* "1 GPU", "2 GPUs". */
char *format_count(struct arena *arena, uint64_t count, const char *noun);
