/* 64-bit hashes that stand in for equality. Each call continues from `seed`, the hash so far. They
 * are no defence against forgery. */
#pragma once
#include "wire/message.h"

#include <string.h>
#include <xxhash.h>

static inline uint64_t hash_bytes(uint64_t seed, const void *data, size_t size)
{
    return XXH3_64bits_withSeed(data, size, seed);
}

static inline uint64_t hash_number(uint64_t seed, uint64_t value)
{
    return hash_bytes(seed, &value, sizeof(value));
}

/* NULL is accepted, and differs from "". */
static inline uint64_t hash_text(uint64_t seed, const char *text)
{
    return text ? hash_bytes(seed, text, strlen(text) + 1) : seed + 1;
}

/* Covers every single text, enum, boolean and 32-bit number of the message, including any that the
 * schema gains later. Doubles and 64-bit numbers are measurements, and are left out. */
uint64_t hash_without_measurements(uint64_t seed, const ProtobufCMessage *message);

/* Covers all but the finding's nodes and duration. */
static inline uint64_t hash_finding(uint64_t seed, const Pb__Finding *finding)
{
    const uint64_t numbers[] = {finding->severity, finding->simulated, finding->line};
    uint64_t hash = hash_text(hash_bytes(seed, numbers, sizeof(numbers)), finding->code);
    return hash_text(hash_text(hash_text(hash, finding->file), finding->message), finding->fix);
}
