#include "wire/fields.h"

#include "base/text.h"
#include "base/units.h"
#include "wire/labels.h"

#include <string.h>

bool parse_boolean(const char *text, bool *out, struct error *err)
{
    *out = text_equal(text, "true");
    return *out || text_equal(text, "false") ||
           FAIL(err, ERR_INVALID, "'%.100s' is neither true nor false", text);
}

/* Marks the field as present, and returns where to store its next value. */
static void *open_slot(struct arena *arena, ProtobufCMessage *message,
                       const ProtobufCFieldDescriptor *field, size_t size)
{
    void *member = (char *)message + field->offset;
    void *quantifier = (char *)message + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        size_t *count = quantifier;
        *(void **)member = arena_grow(arena, *(void **)member, *count, size);
        return *(char **)member + size * (*count)++;
    }
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        *(uint32_t *)quantifier = field->id;
    else if (field->type != PROTOBUF_C_TYPE_STRING && field->type != PROTOBUF_C_TYPE_MESSAGE)
        *(protobuf_c_boolean *)quantifier = true;
    return member;
}

#define STORE(type, value) (*(type *)open_slot(arena, message, field, sizeof(type)) = (value), true)

static bool set_value(struct arena *arena, ProtobufCMessage *message,
                      const ProtobufCFieldDescriptor *field, const char *text, struct error *err)
{
    uint64_t count;
    double percent;
    bool truth;
    int choice;
    if (field->descriptor == &pb__label__descriptor) {
        Pb__Label *label = label_split(arena, text, err);
        return label && STORE(Pb__Label *, label);
    }
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING:
        return STORE(char *, arena_strdup(arena, text));
    case PROTOBUF_C_TYPE_UINT32:
        return parse_count(text, 0, UINT32_MAX, &count, err) && STORE(uint32_t, (uint32_t)count);
    case PROTOBUF_C_TYPE_UINT64:
        return parse_count(text, 0, INT64_MAX, &count, err) && STORE(uint64_t, count);
    case PROTOBUF_C_TYPE_DOUBLE: /* The only doubles in requests are percentages. */
        return parse_percent(text, &percent, err) && STORE(double, percent);
    case PROTOBUF_C_TYPE_BOOL:
        return parse_boolean(text, &truth, err) && STORE(protobuf_c_boolean, truth);
    case PROTOBUF_C_TYPE_ENUM:
        return enum_parse(field->descriptor, text, &choice, err) && STORE(int, choice);
    default:
        return FAIL(err, ERR_INVALID, "name one of its fields");
    }
}

static bool no_such_field(struct arena *arena, const ProtobufCMessageDescriptor *type,
                          const char *path, struct error *err)
{
    struct strings known = {0};
    for (unsigned i = 0; i < type->n_fields; i++)
        strings_add(arena, &known, type->fields[i].name);
    const char *name = arena_strndup(arena, path, strcspn(path, "."));
    return FAIL(err, ERR_INVALID, "%s has no field '%.100s'%s%s", type->short_name, name,
                known.count ? "; " : "", known.count ? text_suggest(arena, name, known) : "");
}

bool message_set(struct arena *arena, ProtobufCMessage *message, const char *path,
                 const char *value, struct error *err)
{
    for (const char *rest = path; rest;) {
        const char *step = rest;
        const ProtobufCFieldDescriptor *field = message_take_field(message->descriptor, &rest);
        if (!field)
            return no_such_field(arena, message->descriptor, step, err);
        size_t count;
        ProtobufCMessage *const *inner = message_field(message, field, &count);
        if (!rest && value && count && field->label != PROTOBUF_C_LABEL_REPEATED)
            return FAIL(err, ERR_INVALID, "%.100s is given twice%s", path,
                        field->type == PROTOBUF_C_TYPE_STRING ? "; give a list once, with commas"
                                                              : "");
        if (!rest && value)
            return set_value(arena, message, field, value, err) || FAIL_WITHIN(err, "%s", path);
        if (field->type != PROTOBUF_C_TYPE_MESSAGE)
            return FAIL(err, ERR_INVALID, "%.100s: %s has no fields", path, field->name);

        ProtobufCMessage *next = count ? *inner : message_new(arena, field->descriptor);
        if (!count)
            (void)STORE(ProtobufCMessage *, next);
        message = next;
    }
    return true;
}
