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
            json_object_set_new_nocheck(object, field->name, value);
    }
    return object;
}

static int write_text(const char *text, size_t size, void *out)
{
    return fwrite_unlocked(text, 1, size, out) == size ? 0 : -1;
}

/* Takes `json` over. */
static void dump(FILE *out, json_t *json, size_t layout)
{
    json_dump_callback(json, write_text, out, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15) | layout);
    json_decref(json);
}

static void dump_list(FILE *out, struct arena *arena, const ProtobufCFieldDescriptor *field,
                      const void *values, size_t count)
{
    const char *comma = "";
    fputc('[', out);
    for (size_t i = 0; i < count; i++) {
        json_t *item = from_value(arena, field, values, i);
        if (!item)
            continue;
        fputs(comma, out);
        comma = ",";
        dump(out, item, JSON_COMPACT);
    }
    fputc(']', out);
}

void json_print(FILE *out, const ProtobufCMessage *message)
{
    if (!isatty(fileno(out))) {
        json_print_line(out, message);
        return;
    }
    AUTO(arena) arena = arena_new();
    dump(out, from_message(arena, message), JSON_INDENT(2));
    fputc('\n', out);
}

/* A list is converted one item at a time, because the tree of 80,000 GPUs would take gigabytes. */
void json_print_line(FILE *out, const ProtobufCMessage *message)
{
    AUTO(arena) arena = arena_new();
    const char *comma = "";
    fputc('{', out);
    for (unsigned f = 0; f < message->descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[f];
        size_t count;
        const void *values = message_field(message, field, &count);
        bool list = field->label == PROTOBUF_C_LABEL_REPEATED;
        json_t *value = !list && count ? from_value(arena, field, values, 0) : NULL;
        if (!list && !value)
            continue;
        fprintf(out, "%s\"%s\":", comma, field->name);
        comma = ",";
        if (list)
            dump_list(out, arena, field, values, count);
        else
            dump(out, value, JSON_COMPACT);
    }
    fputs("}\n", out);
}
