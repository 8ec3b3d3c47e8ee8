/* Kubernetes's way to write amounts: "2", "500m", "80Gi", "1e3". */
#pragma once
#include "base/base.h"

/* Refuses NULL, and amounts that are negative or beyond 64 bits. */
MUST_USE bool quantity_parse(const char *text, double *out);
