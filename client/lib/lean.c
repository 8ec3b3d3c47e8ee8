#include "lib/lean.h"

#include "wire/decode.h"

#include <endian.h>
#include <math.h>
#include <string.h>

/* The table is freed with its arena. */
#define uthash_malloc(size) arena_alloc(devices->arena, size)
#define uthash_fatal(message) __builtin_unreachable()
#define uthash_free(pointer, size) ((void)0)
#include <uthash.h>

/* Limits the memory that a sample of empty loads can take. No report holds more. */
#define MAX_GPUS 4096

enum field_number {
    SAMPLE_NODE = 1,
    SAMPLE_IDS = 2,
    SAMPLE_LOAD = 3,
    SAMPLE_AGE_MS = 4,
    LOAD_GPUS = 7,
};

/* One field as it is on the wire. */
struct field {
    uint64_t number, value;
    ProtobufCWireType wire_type;
    struct bytes content; /* In place of `value`, for a text or a message. */
};

struct lean_device {
    Pb__Device *device;
    UT_hash_handle hh; /* The key is the packed device. */
};

void lean_devices_clear(struct lean_devices *devices)
{
    arena_free(devices->arena);
    *devices = (struct lean_devices){0};
}

Pb__Device *lean_devices_share(struct lean_devices *devices, const Pb__Device *device)
{
    Pb__Device lean = PB__DEVICE__INIT;
    lean.pci = device->pci;
    lean.instance = device->instance;
    PB_COPY(&lean, device, memory_bytes);
    AUTO(arena) scratch = arena_new();
    struct bytes key = message_pack(scratch, &lean.base);

    struct lean_device *found;
    HASH_FIND(hh, devices->table, key.data, key.size, found);
    if (!found) {
        devices->arena = devices->arena ? devices->arena : arena_new();
        found = ARENA_NEW(devices->arena, struct lean_device);
        found->device = message_copy(devices->arena, &lean.base);
        key.data = arena_copy(devices->arena, key.data, key.size);
        HASH_ADD_KEYPTR(hh, devices->table, key.data, key.size, found);
    }
    return found->device;
}

static bool is_single_number(const ProtobufCFieldDescriptor *field)
{
    return field->label == PROTOBUF_C_LABEL_OPTIONAL &&
           (field->type == PROTOBUF_C_TYPE_DOUBLE || field->type == PROTOBUF_C_TYPE_UINT64 ||
            field->type == PROTOBUF_C_TYPE_UINT32 || field->type == PROTOBUF_C_TYPE_BOOL ||
            field->type == PROTOBUF_C_TYPE_ENUM);
}

static inline void set_number(Pb__GpuLoad *load, const ProtobufCFieldDescriptor *field,
                              const void *value)
{
    char *start = (char *)load;
    if (field->type == PROTOBUF_C_TYPE_DOUBLE || field->type == PROTOBUF_C_TYPE_UINT64)
        memcpy(start + field->offset, value, sizeof(uint64_t));
    else
        memcpy(start + field->offset, value, sizeof(uint32_t));
    memcpy(start + field->quantifier_offset, &(protobuf_c_boolean){true},
           sizeof(protobuf_c_boolean));
}

Pb__Gpu *lean_gpu(struct arena *arena, const Pb__Gpu *gpu)
{
    Pb__Gpu *lean = arena_copy(arena, gpu, sizeof(*gpu));
    lean->device = NULL;
    lean->load = PB_NEW(arena, gpu_load);
    for (unsigned i = 0; gpu->load && i < pb__gpu_load__descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &pb__gpu_load__descriptor.fields[i];
        size_t count;
        const void *value = message_field(&gpu->load->base, field, &count);
        if (count && is_single_number(field))
            set_number(lean->load, field, value);
    }
    return lean;
}

static inline bool take_varint(struct bytes *bytes, uint64_t *out)
{
    if (bytes->size && *bytes->data < 0x80) {
        *out = *bytes->data++;
        bytes->size--;
        return true;
    }
    *out = 0;
    for (unsigned shift = 0; bytes->size && shift < 64; shift += 7) {
        uint8_t byte = *bytes->data++;
        bytes->size--;
        *out |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static inline bool take_bytes(struct bytes *bytes, uint64_t size, struct bytes *out)
{
    if (size > bytes->size)
        return false;
    *out = (struct bytes){bytes->data, size};
    *bytes = (struct bytes){bytes->data + size, bytes->size - size};
    return true;
}

/* Inlined, the loops that call this keep their place in registers. */
__attribute__((always_inline)) static inline bool take_field(struct bytes *bytes, struct field *out)
{
    uint64_t key;
    if (!take_varint(bytes, &key))
        return false;
    *out = (struct field){.number = key >> 3, .wire_type = key & 7};
    switch (out->wire_type) {
    case PROTOBUF_C_WIRE_TYPE_VARINT:
        return take_varint(bytes, &out->value);
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
        return take_varint(bytes, &out->value) && take_bytes(bytes, out->value, &out->content);
    case PROTOBUF_C_WIRE_TYPE_32BIT:
        return take_bytes(bytes, sizeof(uint32_t), &out->content);
    case PROTOBUF_C_WIRE_TYPE_64BIT:
        if (!take_bytes(bytes, sizeof(uint64_t), &out->content))
            return false;
        memcpy(&out->value, out->content.data, sizeof(uint64_t));
        out->value = le64toh(out->value);
        return true;
    default:
        return false;
    }
}

static bool read_number(Pb__GpuLoad *load, const ProtobufCFieldDescriptor *type,
                        const struct field *field)
{
    if (type->type == PROTOBUF_C_TYPE_DOUBLE) {
        double value;
        memcpy(&value, &field->value, sizeof(value));
        set_number(load, type, &value);
        return field->wire_type == PROTOBUF_C_WIRE_TYPE_64BIT && isfinite(value);
    }
    if (type->type == PROTOBUF_C_TYPE_UINT64) {
        set_number(load, type, &field->value);
        return field->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT && field->value <= INT64_MAX;
    }
    uint32_t value =
        type->type == PROTOBUF_C_TYPE_BOOL ? field->value != 0 : (uint32_t)field->value;
    set_number(load, type, &value);
    return field->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT;
}

/* Fields are nearly always numbered in order, which saves the library's search. */
static const ProtobufCFieldDescriptor *gpu_load_field(uint64_t number)
{
    const ProtobufCMessageDescriptor *type = &pb__gpu_load__descriptor;
    if (number - 1 < type->n_fields && type->fields[number - 1].id == number)
        return &type->fields[number - 1];
    return number > INT32_MAX ? NULL
                              : protobuf_c_message_descriptor_get_field(type, (unsigned)number);
}

static bool read_gpu_load(Pb__GpuLoad *load, struct bytes bytes)
{
    for (struct field field; bytes.size;) {
        if (!take_field(&bytes, &field))
            return false;
        const ProtobufCFieldDescriptor *type = gpu_load_field(field.number);
        if (type && is_single_number(type) && !read_number(load, type, &field))
            return false;
    }
    return true;
}

static bool has_content(const struct field *field, enum field_number number)
{
    return field->number == number && field->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
}

static bool read_load(struct arena *arena, Pb__Load *load, struct bytes bytes)
{
    for (struct field field; bytes.size;) {
        if (!take_field(&bytes, &field))
            return false;
        if (!has_content(&field, LOAD_GPUS))
            continue;
        PB_ADD(arena, load, gpus, PB_NEW(arena, gpu_load));
        if (load->n_gpus > MAX_GPUS || !read_gpu_load(load->gpus[load->n_gpus - 1], field.content))
            return false;
    }
    return true;
}

static char *text_of(struct arena *arena, struct bytes bytes)
{
    char *text = arena_alloc_raw(arena, bytes.size + 1);
    *(char *)mempcpy(text, bytes.data, bytes.size) = '\0';
    return text;
}

Pb__Sample *lean_sample_decode(struct arena *arena, struct bytes bytes)
{
    Pb__Sample *sample = PB_NEW(arena, sample);
    sample->load = PB_NEW(arena, load);
    for (struct field field; bytes.size;) {
        if (!take_field(&bytes, &field) || sample->n_ids > MAX_GPUS)
            return NULL;
        if (has_content(&field, SAMPLE_NODE))
            sample->node = text_of(arena, field.content);
        else if (has_content(&field, SAMPLE_IDS))
            PB_ADD(arena, sample, ids, text_of(arena, field.content));
        else if (has_content(&field, SAMPLE_LOAD) && !read_load(arena, sample->load, field.content))
            return NULL;
        else if (field.number == SAMPLE_AGE_MS && field.wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
            PB_SET(sample, age_ms, field.value);
    }
    return sample->age_ms <= INT64_MAX ? sample : NULL;
}
