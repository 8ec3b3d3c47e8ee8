/* uthash for tables of tens of thousands of entries, which outgrow the processor's caches. Each
 * step along a chain is then a wait for memory, and so is each entry when the table grows. These
 * tables start with a megabyte of buckets. Define uthash's hooks before this. */
#pragma once
#include <uthash.h>

#undef HASH_INITIAL_NUM_BUCKETS
#undef HASH_INITIAL_NUM_BUCKETS_LOG2
#define HASH_INITIAL_NUM_BUCKETS_LOG2 16U
#define HASH_INITIAL_NUM_BUCKETS (1U << HASH_INITIAL_NUM_BUCKETS_LOG2)
