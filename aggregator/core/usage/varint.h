/* The numbers in the history's blobs: signed, and as short as their size allows. This is protobuf's
 * sint64, whose own reader would allocate for each of the 100,000 blobs that a report reads. */
#pragma once
#include "wire/message.h"

#define VARINT_MAX_BYTES 10

static inline uint8_t *varint_put(uint8_t *at, int64_t value)
{
    uint64_t rest = (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0);
    for (; rest >= 0x80; rest >>= 7)
        *at++ = (uint8_t)(rest | 0x80);
    *at++ = (uint8_t)rest;
    return at;
}

/* Moves past the number. If there is none, or it is too large to be added to others, `bytes->data`
 * becomes NULL, and stays so. */
static inline int64_t varint_take(struct bytes *bytes)
{
    uint64_t value = 0;
    for (unsigned shift = 0; bytes->size && shift < 56; shift += 7) {
        uint8_t byte = *bytes->data++;
        bytes->size--;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return (int64_t)(value >> 1) ^ -(int64_t)(value & 1);
    }
    *bytes = (struct bytes){0};
    return 0;
}
