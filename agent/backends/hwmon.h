/* Reads the kernel's hardware monitoring (hwmon) files. */
#pragma once
#include "sysroot.h"

/* The hwmon folder of a PCI device. Its path is NULL if there is none. */
struct dir hwmon_find(struct dir device);

/* The input file of the channel of `kind` ("temp", "freq") with this label: "temp2_input". Channel
 * numbers differ between models. NULL if there is none. */
char *hwmon_input(struct dir hwmon, const char *kind, const char *label);

/* The reading divided by `per_unit`: 1000 for degrees, 1e6 for watts or MHz. `file` may be NULL. */
bool hwmon_read(struct dir hwmon, const char *file, double per_unit, double *out);

/* A limit of the temperature in the file `input`, which may be NULL: "crit" or "emergency". */
bool hwmon_limit(struct dir hwmon, const char *input, const char *limit, uint32_t *celsius);
