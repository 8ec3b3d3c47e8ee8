/* The API server passes on a ResourceClaim's opaque parameters as their user wrote them, and takes
 * JSON that Jansson refuses. One such claim must not make the whole cluster unknown. */
#pragma once
#include <stddef.h>

/* Empties what is nested very deeply, and replaces NULs and what is not ASCII in strings. */
void json_tame(char *text, size_t size);
