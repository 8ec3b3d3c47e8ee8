/* Kubernetes's way to write amounts: "2", "500m", "80Gi", "1e3". */
#pragma once
#include "base/base.h"

/* Refuses NULL and negative amounts. Any beyond 64 bits, which a user can write, become 1e19. */
MUST_USE bool quantity_parse(const char *text, double *out);
