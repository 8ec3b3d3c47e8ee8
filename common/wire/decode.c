#include "wire/decode.h"

#include "base/text.h"

#include <assert.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

const struct decode_limits report_limits = {MIB, 8 * MIB, 4 * KIB, 4096, false};
const struct decode_limits request_limits = {256 * KIB, MIB, 256 * KIB, 64, true};
const struct decode_limits reply_limits = {64 * MIB, 512 * MIB, 16 * MIB, 1000000, false};

struct budget {
    struct arena *arena;
    size_t left;
    bool exceeded;
};

/* Each piece is preceded by its size. That is the only record of a string's true length, since
 * protobuf-c hands over a string with a NUL inside as if it ended there. */
static void *allocate(void *context, size_t size)
{
    struct budget *budget = context;
    if (size > budget->left || sizeof(size_t) > budget->left - size) {
        budget->exceeded = true;
        return NULL;
    }
    budget->left -= sizeof(size_t) + size;
    size_t *header = arena_alloc_raw(budget->arena, sizeof(size_t) + size);
    *header = size;
    return header + 1;
}

static size_t string_length(const char *unpacked)
{
    return ((const size_t *)(const void *)unpacked)[-1] - 1;
}

static void release(void *context, void *pointer)
{
    (void)context;
    (void)pointer;
}

static bool check_message(ProtobufCMessage *message, const struct decode_limits *limits,
                          struct error *err);

static bool check_value(const ProtobufCFieldDescriptor *field, const void *values, size_t i,
                        const struct decode_limits *limits, struct error *err)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_STRING: {
        const char *text = ((const char *const *)values)[i];
        if (string_length(text) > limits->max_string_bytes)
            return FAIL(err, ERR_INVALID, "longer than %zu bytes", limits->max_string_bytes);
        return text_is_clean(text, string_length(text)) ||
               FAIL(err, ERR_INVALID, "not UTF-8, or holds a control character");
    }
    case PROTOBUF_C_TYPE_ENUM: {
        int value = ((const int *)values)[i];
        return !limits->only_known_enums || enum_is_known(field->descriptor, value) ||
               FAIL(err, ERR_INVALID, "%d is not a known value", value);
    }
    case PROTOBUF_C_TYPE_DOUBLE:
        return isfinite(((const double *)values)[i]) ||
               FAIL(err, ERR_INVALID, "not a finite number");
    case PROTOBUF_C_TYPE_UINT64:
        /* JSON libraries and SQLite stop at the signed maximum. */
        return ((const uint64_t *)values)[i] <= INT64_MAX || FAIL(err, ERR_INVALID, "too large");
    case PROTOBUF_C_TYPE_MESSAGE:
        return check_message(((ProtobufCMessage *const *)values)[i], limits, err);
    default:
        return true;
    }
}

/* A fast path for the many fields that are single numbers. An absent one is zero, so its presence
 * need not be tested. */
static bool passes_fast_check(const ProtobufCMessage *message,
                              const ProtobufCFieldDescriptor *field)
{
    const void *member = (const char *)message + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const void *const *)member == NULL;
    if (field->type == PROTOBUF_C_TYPE_DOUBLE)
        return isfinite(*(const double *)member);
    if (field->type == PROTOBUF_C_TYPE_UINT64)
        return *(const uint64_t *)member <= INT64_MAX;
    if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE)
        return *(const void *const *)member == NULL;
    return field->type != PROTOBUF_C_TYPE_ENUM || *(const int *)member == 0;
}

static bool check_field(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
                        const struct decode_limits *limits, struct error *err)
{
    size_t count;
    const void *values = message_field(message, field, &count);
    if (count > limits->max_items)
        return FAIL(err, ERR_INVALID, "%s: more than %zu items", field->name, limits->max_items);
    for (size_t i = 0; i < count; i++)
        if (!check_value(field, values, i, limits, err))
            return FAIL_WITHIN(err, "%s", field->name);
    return true;
}

/* A newer aggregator may send states, reasons and verdicts that this version does not know. They
 * are turned into "unavailable" or "does not fit" here, so that no reader mistakes one for a free
 * GPU. */
static void make_unknown_values_safe(ProtobufCMessage *message)
{
    if (message->descriptor == &pb__gpu__descriptor) {
        Pb__Gpu *gpu = (Pb__Gpu *)message;
        bool past = gpu->usage && !gpu->has_state; /* It is a GPU of a job that has ended. */
        if (!past && (!PB_KNOWN(state, gpu->state) || !PB_KNOWN(reason, gpu->reason)))
            PB_SET(gpu, state, PB__STATE__STATE_UNAVAILABLE);
    } else if (message->descriptor == &pb__fit_reply__descriptor) {
        Pb__FitReply *fit = (Pb__FitReply *)message;
        if (!PB_KNOWN(verdict, fit->verdict))
            fit->n_fits = fit->nodes_fitting = 0;
    }
}

/* Most of a report is GpuLoads, so their fields are sifted with a table that needs no branch on the
 * type. A field is checked in full if its 64 bits, under the mask, are at least `least`. */
static struct sieve {
    uint64_t mask, least;
    const ProtobufCFieldDescriptor *field;
    size_t offset;
} gpu_load_sieves[sizeof(Pb__GpuLoad) / sizeof(void *)];
static size_t n_gpu_load_sieves;

static void make_gpu_load_sieves(void)
{
    const uint64_t exponent = UINT64_C(0x7ff) << 52, sign = UINT64_C(1) << 63;
    for (unsigned i = 0; i < pb__gpu_load__descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &pb__gpu_load__descriptor.fields[i];
        struct sieve sieve = {.field = field, .offset = field->offset};
        if (field->label == PROTOBUF_C_LABEL_REPEATED || field->type == PROTOBUF_C_TYPE_STRING ||
            field->type == PROTOBUF_C_TYPE_MESSAGE) {
            /* Where pointers are shorter, these fields are always checked. */
            sieve.least = sizeof(void *) == sizeof(uint64_t);
            sieve.mask = UINT64_MAX;
            sieve.offset = sieve.least ? field->offset : 0;
        } else if (field->type == PROTOBUF_C_TYPE_DOUBLE) {
            sieve.mask = sieve.least = exponent;
        } else if (field->type == PROTOBUF_C_TYPE_UINT64) {
            sieve.mask = sieve.least = sign;
        } else {
            continue;
        }
        assert(n_gpu_load_sieves < ARRAY_LEN(gpu_load_sieves));
        gpu_load_sieves[n_gpu_load_sieves++] = sieve;
    }
}

static bool check_fields(const ProtobufCMessage *message, const struct decode_limits *limits,
                         struct error *err)
{
    if (message->descriptor == &pb__gpu_load__descriptor && !limits->only_known_enums) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, make_gpu_load_sieves);
        for (const struct sieve *s = gpu_load_sieves; s < gpu_load_sieves + n_gpu_load_sieves;
             s++) {
            uint64_t bits;
            memcpy(&bits, (const char *)message + s->offset, sizeof(bits));
            if ((bits & s->mask) >= s->least && !check_field(message, s->field, limits, err))
                return false;
        }
        return true;
    }
    const ProtobufCFieldDescriptor *field = message->descriptor->fields,
                                   *end = field + message->descriptor->n_fields;
    for (; field < end; field++)
        if (!passes_fast_check(message, field) && !check_field(message, field, limits, err))
            return false;
    return true;
}

/* The schema has no recursive type, so the depth is bounded. */
static bool check_message(ProtobufCMessage *message, const struct decode_limits *limits,
                          struct error *err)
{
    if (!check_fields(message, limits, err))
        return false;
    /* protobuf-c accepts field number 0 if its tag is padded, but cannot unpack it after
     * repacking. */
    for (unsigned i = 0; i < message->n_unknown_fields; i++)
        if (!message->unknown_fields[i].tag)
            return FAIL(err, ERR_INVALID, "a field has the number 0");
    make_unknown_values_safe(message);
    return true;
}

void *message_decode(struct arena *arena, const ProtobufCMessageDescriptor *type,
                     struct bytes bytes, const struct decode_limits *limits, struct error *err)
{
    if (bytes.size > limits->max_bytes) {
        error_set(err, ERR_INVALID, "%zu bytes is over the limit of %zu", bytes.size,
                  limits->max_bytes);
        return NULL;
    }

    struct budget budget = {.arena = arena, .left = limits->max_memory_bytes};
    ProtobufCAllocator allocator = {allocate, release, &budget};
    ProtobufCMessage *message = protobuf_c_message_unpack(type, &allocator, bytes.size, bytes.data);
    if (!message && budget.exceeded)
        error_set(err, ERR_INVALID, "unpacks to more than %zu bytes", limits->max_memory_bytes);
    else if (!message)
        error_set(err, ERR_INVALID, "not a gpuroll.v1.%s", type->short_name);
    return message && check_message(message, limits, err) ? message : NULL;
}

static void *allocate_freely(void *arena, size_t size)
{
    return arena_alloc_raw(arena, size);
}

void *message_unpack(struct arena *arena, const ProtobufCMessageDescriptor *type,
                     struct bytes bytes)
{
    ProtobufCAllocator allocator = {allocate_freely, release, arena};
    return protobuf_c_message_unpack(type, &allocator, bytes.size, bytes.data);
}

void *message_reopen(struct arena *arena, const ProtobufCMessageDescriptor *type,
                     struct bytes bytes)
{
    void *message = message_unpack(arena, type, bytes);
    if (!message)
        out_of_memory(); /* Nothing else can fail on such bytes. */
    return message;
}

static size_t value_size(ProtobufCType type)
{
    switch (type) {
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    default:
        return sizeof(uint32_t);
    }
}

static void *copy_message(struct arena *arena, const ProtobufCMessage *message,
                          const ProtobufCMessage *like, bool share);

/* Replaces what the field points at with copies, or with an equal string of `like`. */
static void copy_field(struct arena *arena, ProtobufCMessage *message,
                       const ProtobufCFieldDescriptor *field, const ProtobufCMessage *like,
                       bool share)
{
    size_t count, n_known = 0;
    void *values = (void *)message_field(message, field, &count);
    char *const *known = like ? message_field(like, field, &n_known) : NULL;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        values = count ? arena_copy(arena, values, count * value_size(field->type)) : NULL;
        *(void **)(void *)((char *)message + field->offset) = values;
    }
    for (size_t i = 0; i < count; i++) {
        if (field->type == PROTOBUF_C_TYPE_STRING) {
            char **text = (char **)values + i;
            *text =
                i < n_known && text_equal(*text, known[i]) ? known[i] : arena_strdup(arena, *text);
        } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
            void **items = values;
            items[i] = copy_message(arena, items[i], share && i ? items[i - 1] : NULL, share);
        } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
            ProtobufCBinaryData *bytes = (ProtobufCBinaryData *)values + i;
            bytes->data = bytes->len ? arena_copy(arena, bytes->data, bytes->len) : NULL;
        }
    }
}

static void *copy_message(struct arena *arena, const ProtobufCMessage *message,
                          const ProtobufCMessage *like, bool share)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    ProtobufCMessage *copy = arena_copy(arena, message, type->sizeof_message);
    for (unsigned i = 0; i < type->n_fields; i++)
        copy_field(arena, copy, &type->fields[i], like, share);

    ProtobufCMessageUnknownField *unknown = copy->unknown_fields;
    size_t count = copy->n_unknown_fields;
    unknown = copy->unknown_fields =
        count ? arena_copy(arena, unknown, count * sizeof(*unknown)) : NULL;
    for (size_t i = 0; i < count; i++)
        unknown[i].data = arena_copy(arena, unknown[i].data, unknown[i].len);
    return copy;
}

void *message_copy(struct arena *arena, const ProtobufCMessage *message)
{
    return copy_message(arena, message, NULL, false);
}

const void *message_copy_compact(struct arena *arena, const ProtobufCMessage *message)
{
    return copy_message(arena, message, NULL, true);
}
