#include "render/json.h"

#include <jansson.h>
#include <unistd.h>

static json_t *from_message(struct arena *arena, const ProtobufCMessage *message);

/* NULL leaves the value out. */
static json_t *from_value(struct arena *arena, const ProtobufCFieldDescriptor *field,
                          const void *values, size_t i)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_UINT32:
        return json_integer(((const uint32_t *)values)[i]);
    case PROTOBUF_C_TYPE_INT32:
        return json_integer(((const int32_t *)values)[i]);
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_INT64:
        return json_integer(((const int64_t *)values)[i]);
    case PROTOBUF_C_TYPE_DOUBLE:
        return json_real(((const double *)values)[i]);
    case PROTOBUF_C_TYPE_BOOL:
        return json_boolean(((const protobuf_c_boolean *)values)[i]);
    case PROTOBUF_C_TYPE_ENUM:
        return json_string(enum_word(arena, field->descriptor, ((const int *)values)[i]));
    case PROTOBUF_C_TYPE_STRING:
        return json_string(((const char *const *)values)[i]);
    case PROTOBUF_C_TYPE_MESSAGE:
        return from_message(arena, ((const ProtobufCMessage *const *)values)[i]);
    default:
        return NULL; /* Raw bytes have no form in JSON. */
    }
}

static json_t *from_message(struct arena *arena, const ProtobufCMessage *message)
{
    json_t *object = json_object();
    for (unsigned f = 0; f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        size_t count;
        const void *values = message_field(message, field, &count);

        json_t *value = NULL;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) {
            value = json_array();
            for (size_t i = 0; i < count; i++)
                json_array_append_new(value, from_value(arena, field, values, i));
        } else if (count) {
            value = from_value(arena, field, values, 0);
        }
        if (value)
            json_object_set_new(object, field->name, value);
    }
    return object;
}

static void print(FILE *out, const ProtobufCMessage *message, size_t layout)
{
    AUTO(arena) arena = arena_new();
    json_t *json = from_message(arena, message);
    json_dumpf(json, out, JSON_REAL_PRECISION(15) | layout);
    fputc('\n', out);
    json_decref(json);
}

void json_print(FILE *out, const ProtobufCMessage *message)
{
    print(out, message, isatty(fileno(out)) ? JSON_INDENT(2) : JSON_COMPACT);
}

void json_print_line(FILE *out, const ProtobufCMessage *message)
{
    print(out, message, JSON_COMPACT);
}
