#include "backends/amd/gpu_metrics.h"

#include "base/text.h"

enum {
    XGMI_LINKS = 8,
    DIES = 8,
    FIRST_FIXED_REVISION = 3,
    LISTED_REVISION = 9,
};

/* Where the fields are in the kernel's struct gpu_metrics_v1_N. An offset of 0 means absent. */
static const struct layout {
    uint16_t hotspot, throttle_bits, ticks, replays, xgmi_read, xgmi_status, partitions,
        partition_size;
} layouts[] = {
    {.hotspot = 6, .throttle_bits = 112},
    {.replays = 88, .xgmi_read = 104},
    {.replays = 152, .xgmi_read = 176},
    {.ticks = 32, .replays = 104, .xgmi_read = 128, .partitions = 312, .partition_size = 168},
    {.ticks = 40,
     .replays = 112,
     .xgmi_read = 136,
     .xgmi_status = 264,
     .partitions = 344,
     .partition_size = 232},
    {.ticks = 40,
     .replays = 112,
     .xgmi_read = 136,
     .xgmi_status = 264,
     .partitions = 344,
     .partition_size = 440},
};

/* Sums `count` little-endian numbers of `size` bytes. One that the driver has not filled in is all
 * ones. */
static struct amd_value sum_at(struct bytes file, size_t offset, size_t size, size_t count)
{
    struct amd_value value = {0};
    for (; offset && count-- && offset + size <= file.size; offset += size) {
        uint64_t number = 0;
        for (size_t i = size; i--;)
            number = number << 8 | file.data[offset + i];
        if (number != UINT64_MAX >> (64 - 8 * size)) {
            value.count++;
            value.sum += number;
        }
    }
    return value;
}

static void parse_fixed(struct bytes file, const struct layout *at, struct amd_metrics *out)
{
    struct amd_value *values = out->values;
    values[AMD_HOTSPOT_CELSIUS] = sum_at(file, at->hotspot, 2, 1);
    values[AMD_THROTTLE_BITS] = sum_at(file, at->throttle_bits, 8, 1);
    for (size_t i = 0; at->ticks && AMD_TICKS + i <= AMD_MEMORY_HEAT_TICKS; i++)
        values[AMD_TICKS + i] = sum_at(file, at->ticks + 4 * i, 4, 1);
    values[AMD_PCIE_REPLAYS] = sum_at(file, at->replays, 8, 1);
    values[AMD_XGMI_READ_KIB] = sum_at(file, at->xgmi_read, 8, XGMI_LINKS);
    if (at->xgmi_read)
        values[AMD_XGMI_WRITTEN_KIB] = sum_at(file, at->xgmi_read + 8 * XGMI_LINKS, 8, XGMI_LINKS);
    values[AMD_XGMI_LINKS_UP] = sum_at(file, at->xgmi_status, 2, XGMI_LINKS);
    for (size_t i = 0; at->partitions && i < MAX_AMD_PARTITIONS; i++)
        out->partition_busy[i] = sum_at(file, at->partitions + i * at->partition_size, 4, DIES);
}

/* The list has a load for each die, and the partitions take equal runs of them. */
static void share_dies(struct bytes file, size_t offset, size_t size, size_t count,
                       const char *mode, struct amd_metrics *out)
{
    static const char *const modes[] = {"spx", "dpx", "tpx", "qpx"};
    size_t dies = sum_at(file, offset, size, count).count;
    size_t partitions = text_equal(mode, "cpx") ? dies : 0;
    for (size_t i = 0; i < ARRAY_LEN(modes); i++)
        if (text_equal(mode, modes[i]))
            partitions = i + 1;
    if (!partitions || partitions > MAX_AMD_PARTITIONS || dies % partitions)
        return;
    size_t each = dies / partitions;
    for (size_t i = 0; i < partitions; i++)
        out->partition_busy[i] = sum_at(file, offset + i * each * size, size, each);
}

/* From 1.9 on, the header is followed by a count and then by entries without padding. Each is a
 * 64-bit code, which gives its id, type and number of values, and then the values. */
static void parse_listed(struct bytes file, const char *mode, struct amd_metrics *out)
{
    enum {
        ID_DIE_BUSY = 40,
        N_TYPES = 8
    };
    static const uint16_t ids[N_AMD_METRICS] = {
        [AMD_TICKS] = 9,
        [AMD_PROCHOT_TICKS] = 10,
        [AMD_POWER_TICKS] = 11,
        [AMD_CHIP_HEAT_TICKS] = 12,
        [AMD_REGULATOR_HEAT_TICKS] = 13,
        [AMD_MEMORY_HEAT_TICKS] = 14,
        [AMD_PCIE_REPLAYS] = 25,
        [AMD_XGMI_READ_KIB] = 29,
        [AMD_XGMI_WRITTEN_KIB] = 30,
        [AMD_XGMI_LINKS_UP] = 31,
    };
    size_t offset = 8;
    for (uint64_t left = sum_at(file, 4, 4, 1).sum; left && offset + 8 <= file.size; left--) {
        uint64_t code = sum_at(file, offset, 8, 1).sum;
        size_t count = code & 0x3ff, id = code >> 10 & 0x3ff, type = code >> 20 & 0xf;
        if (type >= N_TYPES)
            return;
        size_t size = (size_t)1 << type / 2;
        offset += 8;
        for (size_t i = 0; i < N_AMD_METRICS; i++)
            if (id && ids[i] == id)
                out->values[i] = sum_at(file, offset, size, count);
        if (id == ID_DIE_BUSY)
            share_dies(file, offset, size, count, mode, out);
        offset += size * count;
    }
}

struct amd_metrics gpu_metrics_parse(struct bytes file, const char *mode)
{
    struct amd_metrics metrics = {0};
    /* The header is the size in two bytes, the format and the revision. */
    if (file.size < 4 || file.data[2] != 1)
        return metrics;
    if (file.data[3] == LISTED_REVISION)
        parse_listed(file, mode, &metrics);
    else if (file.data[3] >= FIRST_FIXED_REVISION && file.data[3] < LISTED_REVISION)
        parse_fixed(file, &layouts[file.data[3] - FIRST_FIXED_REVISION], &metrics);
    return metrics;
}
