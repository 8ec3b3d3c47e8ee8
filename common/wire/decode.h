/* The one door through which bytes from a peer become a message. protobuf-c judges nothing, so this
 * checks what holds for every message: size, memory, counts, text, enum values and finite numbers.
 * Fields that this version does not know are ignored. */
#pragma once
#include "wire/message.h"

struct decode_limits {
    size_t max_bytes;        /* On the wire. */
    size_t max_memory_bytes; /* Unpacked. */
    size_t max_string_bytes;
    size_t max_items; /* In one repeated field. */
};

extern const struct decode_limits report_limits, request_limits, reply_limits;

/* The message lives in `arena`. Fails with ERR_INVALID, naming the field at fault. */
void *message_decode(struct arena *arena, const ProtobufCMessageDescriptor *type,
                     struct bytes bytes, const struct decode_limits *limits, struct error *err);

/* The same with no checks, for bytes that have passed them or that this program packed. */
__attribute__((returns_nonnull)) void *
message_reopen(struct arena *arena, const ProtobufCMessageDescriptor *type, struct bytes bytes);

/* A deep copy. */
void *message_copy(struct arena *arena, const ProtobufCMessage *message);
