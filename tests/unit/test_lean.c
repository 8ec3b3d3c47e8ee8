/* The lean reader of samples, against protobuf-c's. */
#include "unit.h"

#include "lib/lean.h"
#include "wire/decode.h"
#include "wire/fields.h"

#include <math.h>

/* Sets about half of the fields of a load that can be set from text, whatever their type. */
static Pb__GpuLoad *random_load(uint64_t *seed)
{
    Pb__GpuLoad *load = PB_NEW(arena, gpu_load);
    for (unsigned i = 0; i < pb__gpu_load__descriptor.n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &pb__gpu_load__descriptor.fields[i];
        uint32_t bound = field->type == PROTOBUF_C_TYPE_DOUBLE ? 100 : UINT32_MAX;
        const char *value = field->type == PROTOBUF_C_TYPE_MESSAGE ? NULL
                            : field->type == PROTOBUF_C_TYPE_BOOL  ? "true"
                            : field->type == PROTOBUF_C_TYPE_ENUM
                                ? enum_word(arena, field->descriptor, 1)
                                : arena_printf(arena, "%u", random_below(seed, bound));
        struct error err;
        if (value && random_below(seed, 2))
            assert_true(message_set(arena, &load->base, field->name, value, &err));
    }
    PB_ADD(arena, load, processes, PB_NEW(arena, process));
    PB_SET(load->processes[0], pid, 7);
    return load;
}

static Pb__Sample *random_sample(uint64_t *seed)
{
    Pb__Sample *sample = PB_NEW(arena, sample);
    sample->node = "n1";
    sample->load = PB_NEW(arena, load);
    PB_SET(sample, age_ms, random_below(seed, 100000));
    for (uint32_t i = 0, count = 1 + random_below(seed, 8); i < count; i++) {
        PB_ADD(arena, sample, ids, arena_printf(arena, "n1/%u", i));
        PB_ADD(arena, sample->load, gpus, random_load(seed));
    }
    return sample;
}

TEST(a_lean_sample_has_every_number_and_nothing_else)
{
    for (uint64_t seed = 1, round = 0; round < 200; round++) {
        Pb__Sample *sample = random_sample(&seed);
        const Pb__Sample *lean = lean_sample_decode(arena, message_pack(arena, &sample->base));
        assert_non_null(lean);
        for (size_t i = 0; i < sample->load->n_gpus; i++) {
            Pb__GpuLoad *load = sample->load->gpus[i];
            Pb__Gpu *gpu = PB_NEW(arena, gpu);
            gpu->load = load;
            struct bytes of_row = message_pack(arena, &lean_gpu(arena, gpu)->load->base);
            load->n_processes = 0;
            load->condition_detail = load->condition_fix = NULL;
            assert_true(bytes_equal(of_row, message_pack(arena, &load->base)));
        }
        assert_true(
            bytes_equal(message_pack(arena, &lean->base), message_pack(arena, &sample->base)));
    }
}

TEST(a_cut_sample_is_refused_as_protobuf_c_refuses_it)
{
    uint64_t seed = 2;
    struct bytes whole = message_pack(arena, &random_sample(&seed)->base);
    for (size_t size = 0; size < whole.size; size++) {
        struct bytes cut = {arena_copy(arena, whole.data, size), size};
        assert_int_equal(!lean_sample_decode(arena, cut),
                         !message_unpack(arena, &pb__sample__descriptor, cut));
    }
}

TEST(numbers_out_of_range_are_refused)
{
    uint64_t seed = 3;
    Pb__Sample *samples[] = {random_sample(&seed), random_sample(&seed), random_sample(&seed)};
    PB_SET(samples[0]->load->gpus[0], busy_percent, NAN);
    PB_SET(samples[1]->load->gpus[0], memory_used_bytes, UINT64_MAX);
    PB_SET(samples[2], age_ms, UINT64_MAX);
    for (size_t i = 0; i < ARRAY_LEN(samples); i++)
        assert_null(lean_sample_decode(arena, message_pack(arena, &samples[i]->base)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_lean_sample_has_every_number_and_nothing_else),
        CASE(a_cut_sample_is_refused_as_protobuf_c_refuses_it),
        CASE(numbers_out_of_range_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
