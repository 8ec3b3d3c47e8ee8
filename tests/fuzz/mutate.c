/* Changes an input a section at a time, and a message a field at a time. Changing bytes blindly
 * nearly always breaks a length in a message, and then tests only protobuf-c. */
#include "fuzz.h"

#include "wire/decode.h"

#include <gpuroll_local.pb-c.h>
#include <string.h>

#define GROWTH_BYTES 64

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

static const ProtobufCMessageDescriptor *const types[] = {
    &pb__change__descriptor, &pb__heartbeat__descriptor,    &pb__inventory__descriptor,
    &pb__load__descriptor,   &pb__reply__descriptor,        &pb__request__descriptor,
    &pb__sample__descriptor, &pb__saved_clocks__descriptor,
};

struct mutation {
    struct arena *arena;
    unsigned seed;
};

static size_t below(struct mutation *mutation, size_t limit)
{
    return (size_t)rand_r(&mutation->seed) % limit;
}

/* The result is followed by a NUL somewhere. */
static struct bytes mutate_bytes(struct mutation *mutation, struct bytes old)
{
    uint8_t *data = arena_alloc(mutation->arena, old.size + GROWTH_BYTES + 1);
    if (old.size)
        memcpy(data, old.data, old.size);
    size_t size = LLVMFuzzerMutate(data, old.size, old.size + GROWTH_BYTES);
    data[size] = '\0';
    return (struct bytes){data, size};
}

static size_t value_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_DOUBLE:
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
        return sizeof(uint64_t);
    default:
        return sizeof(uint32_t);
    }
}

static void mutate_message(struct mutation *mutation, ProtobufCMessage *message);

static void mutate_value(struct mutation *mutation, const ProtobufCFieldDescriptor *field,
                         void *value)
{
    static const uint64_t edges[] = {0, 1, 2, 3, 100, INT32_MAX, UINT32_MAX, INT64_MAX};
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        ProtobufCMessage **member = value;
        /* A copy, since a list may hold one message twice. */
        *member = *member ? message_copy(mutation->arena, *member)
                          : message_new(mutation->arena, field->descriptor);
        mutate_message(mutation, *member);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        const char **text = value;
        *text = (const char *)mutate_bytes(mutation, bytes_of(*text ? *text : "")).data;
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        ProtobufCBinaryData *binary = value;
        struct bytes bytes = mutate_bytes(mutation, (struct bytes){binary->data, binary->len});
        *binary = (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
    } else if (field->type == PROTOBUF_C_TYPE_ENUM) {
        const ProtobufCEnumDescriptor *type = field->descriptor;
        *(int *)value = (int)below(mutation, type->n_values + 1);
    } else if (below(mutation, 2)) {
        LLVMFuzzerMutate(value, value_size(field), value_size(field));
    } else {
        uint64_t edge = edges[below(mutation, ARRAY_LEN(edges))];
        if (field->type == PROTOBUF_C_TYPE_DOUBLE)
            *(double *)value = (double)edge;
        else if (value_size(field) == sizeof(edge))
            *(uint64_t *)value = edge;
        else
            *(uint32_t *)value = (uint32_t)edge;
    }
}

static void mutate_list(struct mutation *mutation, const ProtobufCFieldDescriptor *field,
                        char **items, size_t *count)
{
    size_t size = value_size(field), choice = *count ? below(mutation, 6) : 0;
    if (choice == 1) {
        --*count;
        return;
    }
    if (choice == 0) {
        char *longer = arena_alloc(mutation->arena, (*count + 1) * size);
        if (*count) {
            memcpy(longer, *items, *count * size);
            memcpy(longer + *count * size, *items + below(mutation, *count) * size, size);
        }
        *items = longer;
        ++*count;
    }
    mutate_value(mutation, field, *items + (choice ? below(mutation, *count) : *count - 1) * size);
}

/* Fields that are there, and above all those that hold more fields, are chosen more often. */
static const ProtobufCFieldDescriptor *choose_field(struct mutation *mutation,
                                                    const ProtobufCMessage *message)
{
    const ProtobufCFieldDescriptor *chosen = NULL;
    size_t total = 0;
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        size_t count;
        message_field(message, field, &count);
        size_t weight = !count ? 1 : field->type == PROTOBUF_C_TYPE_MESSAGE ? 24 : 2;
        total += weight;
        chosen = below(mutation, total) < weight ? field : chosen;
    }
    return chosen;
}

static void mutate_message(struct mutation *mutation, ProtobufCMessage *message)
{
    const ProtobufCFieldDescriptor *field = choose_field(mutation, message);
    if (!field)
        return;
    void *value = (char *)message + field->offset;
    void *quantifier = (char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        mutate_list(mutation, field, value, quantifier);
        return;
    }

    size_t count;
    message_field(message, field, &count);
    bool keep = !count || below(mutation, 8);
    if (!count || !keep)
        memset(value, 0, value_size(field));
    if (field->quantifier_offset)
        *(uint32_t *)quantifier = !keep                                        ? 0
                                  : field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF ? field->id
                                                                               : 1;
    if (keep)
        mutate_value(mutation, field, value);
}

static struct bytes mutate_body(struct mutation *mutation, const struct section *section)
{
    struct error err;
    ProtobufCMessage *message = NULL;
    for (size_t i = 0; i < ARRAY_LEN(types); i++)
        if (section_is(section, types[i]->short_name) && below(mutation, 8))
            message = message_decode(mutation->arena, types[i], section->body, &reply_limits, &err);
    if (!message)
        return mutate_bytes(mutation, section->body);
    mutate_message(mutation, message);
    return message_pack(mutation->arena, message);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    AUTO(arena) arena = arena_new();
    struct mutation mutation = {arena, seed};
    struct sections input = sections_split(arena, (struct bytes){data, size});
    size_t choice = below(&mutation, 16);
    if (!input.count || choice == 0)
        return LLVMFuzzerMutate(data, size, max_size);

    struct section *one = &input.items[below(&mutation, input.count)],
                   *other = &input.items[below(&mutation, input.count)], first = *one;
    if (choice == 1) {
        *one = *other;
        *other = first;
    } else if (choice == 2) {
        memmove(one, one + 1, (size_t)(input.items + --input.count - one) * sizeof(*one));
    } else if (choice == 3) {
        ARENA_APPEND(arena, input.items, input.count, first);
    } else {
        one->body = mutate_body(&mutation, one);
    }

    size_t length = 0;
    EACH_SECTION (section, input) {
        struct bytes head = bytes_of(arena_printf(arena, SECTION_MARK "%s\n", section->name));
        if (length + head.size + section->body.size + 1 > max_size)
            break;
        memcpy(data + length, head.data, head.size);
        memcpy(data + length + head.size, section->body.data, section->body.size);
        length += head.size + section->body.size;
        data[length++] = '\n';
    }
    return length;
}
