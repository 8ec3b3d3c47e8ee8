/* Slurm's GPU frequency specs, and the clocks that they mean. Parsers fail with ERR_INVALID, giving
 * the bad word and its column. */
#pragma once
#include "base/arena.h"
#include "base/error.h"

enum freq_level {
    FREQ_UNSET,
    FREQ_LOW,
    FREQ_MEDIUM,
    FREQ_HIGH,
    FREQ_HIGHM1, /* One below the highest. */
    FREQ_MHZ,
};

struct freq_value {
    enum freq_level level;
    uint64_t mhz; /* For FREQ_MHZ. */
};

struct freq_spec {
    struct freq_value graphics, memory;
    bool verbose;
};

/* "gpu:medium,memory=high;gpu:450,verbose". The last value for each clock wins. */
MUST_USE bool freq_parse(const char *text, struct freq_spec *out, struct error *err);

/* What follows the first "gpu:", as --gpu-freq takes it. */
MUST_USE bool freq_parse_option(const char *text, struct freq_spec *out, struct error *err);

/* Either of those forms. NULL and "" ask for nothing. */
MUST_USE bool freq_parse_either(const char *text, struct freq_spec *out, struct error *err);

/* `spec`, with what it leaves unset taken from `fallback`. */
struct freq_spec freq_with_default(struct freq_spec spec, struct freq_spec fallback);

/* The clock that `value` means among `count` of them, from high to low. A number is clamped to
 * their range and rounded up. 0 if it is unset or there are none. */
uint32_t freq_pick(struct freq_value value, const uint32_t *mhz, size_t count);

/* "1410,memory=1593", less a clock that is 0. */
char *freq_format(struct arena *arena, uint32_t graphics_mhz, uint32_t memory_mhz);
