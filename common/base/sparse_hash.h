/* uthash with shorter chains than its own ten entries. In a table that outgrows the processor's
 * caches, each step along a chain is a wait for memory. Define uthash's hooks before this. */
#pragma once
#include <uthash.h>

#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 6U
