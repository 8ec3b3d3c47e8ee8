/* Reads messages by path. A gpuroll_message is a ProtobufCMessage. Nothing here allocates. */
#include "wire/message.h"

#include <gpuroll.h>
#include <math.h>
#include <string.h>

struct values {
    const ProtobufCFieldDescriptor *field;
    const void *items;
    size_t count;
};

static struct values find(const struct gpuroll_message *start, const char *path)
{
    const ProtobufCMessage *message = (const ProtobufCMessage *)start;
    while (message && path) {
        struct values values = {.field = message_take_field(message->descriptor, &path)};
        if (!values.field)
            break;
        values.items = message_field(message, values.field, &values.count);
        if (!path)
            return values;
        bool descends = values.count && values.field->type == PROTOBUF_C_TYPE_MESSAGE;
        message = descends ? *(const ProtobufCMessage *const *)values.items : NULL;
    }
    return (struct values){0};
}

size_t gpuroll_count(const struct gpuroll_message *message, const char *path)
{
    return find(message, path).count;
}

static const void *pointer_at(struct values values, size_t index, ProtobufCType type)
{
    return index < values.count && values.field->type == type
               ? ((const void *const *)values.items)[index]
               : NULL;
}

const char *gpuroll_text_at(const struct gpuroll_message *message, const char *path, size_t index)
{
    return pointer_at(find(message, path), index, PROTOBUF_C_TYPE_STRING);
}

const char *gpuroll_text(const struct gpuroll_message *message, const char *path)
{
    return gpuroll_text_at(message, path, 0);
}

const struct gpuroll_message *gpuroll_item(const struct gpuroll_message *message, const char *path,
                                           size_t index)
{
    return pointer_at(find(message, path), index, PROTOBUF_C_TYPE_MESSAGE);
}

double gpuroll_number_at(const struct gpuroll_message *message, const char *path, size_t index)
{
    struct values values = find(message, path);
    if (index >= values.count)
        return NAN;
    switch (values.field->type) {
    case PROTOBUF_C_TYPE_UINT32:
        return ((const uint32_t *)values.items)[index];
    case PROTOBUF_C_TYPE_UINT64:
        return (double)((const uint64_t *)values.items)[index];
    case PROTOBUF_C_TYPE_DOUBLE:
        return ((const double *)values.items)[index];
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_BOOL:
    case PROTOBUF_C_TYPE_ENUM:
        return ((const int32_t *)values.items)[index];
    default:
        return NAN;
    }
}

double gpuroll_number(const struct gpuroll_message *message, const char *path)
{
    return gpuroll_number_at(message, path, 0);
}

struct gpuroll_spelling gpuroll_word(const struct gpuroll_message *message, const char *path)
{
    struct values values = find(message, path);
    struct gpuroll_spelling word = {""};
    if (values.count && values.field->type == PROTOBUF_C_TYPE_ENUM)
        enum_spell(values.field->descriptor, *(const int *)values.items, word.text,
                   sizeof(word.text));
    return word;
}

size_t gpuroll_pack(const struct gpuroll_message *message, void *buffer, size_t size)
{
    const ProtobufCMessage *base = (const ProtobufCMessage *)message;
    size_t needed = base ? protobuf_c_message_get_packed_size(base) : 0;
    if (needed && needed <= size)
        protobuf_c_message_pack(base, buffer);
    return needed;
}
