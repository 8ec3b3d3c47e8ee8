/* Decodes and validates messages. All bytes from a peer go through message_decode, because
 * protobuf-c does not check sizes, counts, text or numbers.
 *
 * Unknown fields are ignored. Unknown enum values are kept, so never use an enum as an index into a
 * table. A GPU with an unknown state or reason is made unavailable. */
#pragma once
#include "wire/message.h"

struct decode_limits {
    size_t max_bytes;        /* The limit on the packed message. */
    size_t max_memory_bytes; /* The limit on the unpacked message. */
    size_t max_string_bytes;
    size_t max_items; /* In one repeated field. */
    /* Set for requests, since one that is half understood would get a wrong answer. */
    bool only_known_enums;
};

extern const struct decode_limits report_limits, request_limits, reply_limits;

/* The message lives in `arena`. Fails with ERR_INVALID, naming the field at fault. */
void *message_decode(struct arena *arena, const ProtobufCMessageDescriptor *type,
                     struct bytes bytes, const struct decode_limits *limits, struct error *err);

/* The same with no checks, for a peer's message that has passed them and been packed again. NULL if
 * it does not unpack, which protobuf-c does not rule out for fields that it does not know. */
void *message_unpack(struct arena *arena, const ProtobufCMessageDescriptor *type,
                     struct bytes bytes);

/* For bytes that cannot fail to unpack: the very bytes that message_decode has taken, or a message
 * that this program made itself. */
__attribute__((returns_nonnull)) void *
message_reopen(struct arena *arena, const ProtobufCMessageDescriptor *type, struct bytes bytes);

/* A deep copy. It cannot fail. */
void *message_copy(struct arena *arena, const ProtobufCMessage *message);

/* The same, for a message that is kept. An item of a list shares the strings that it has in common
 * with the item before it. */
const void *message_copy_compact(struct arena *arena, const ProtobufCMessage *message);
