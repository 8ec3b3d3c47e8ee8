/* A scan of 80,000 GPUs spends most of its time waiting for memory, unless it asks ahead. */
#pragma once
#include <stddef.h>

/* Any address will do, even NULL. */
static inline void prefetch(const void *address)
{
    __builtin_prefetch(address);
    /* GCC takes a function that only prefetches to have no effect, and drops calls to it. */
    __asm__ volatile("");
}

static inline void prefetch_bytes(const void *start, size_t size)
{
    for (size_t line = 0; start && line < size; line += 64)
        prefetch((const char *)start + line);
}
