/* Alone in its file, so that libgpuroll can link its own in place of it. */
#include "base/base.h"

#include <stdio.h>

void out_of_memory(void)
{
    fputs("out of memory\n", stderr);
    abort();
}
