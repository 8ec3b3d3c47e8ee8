/* Intel's device memory, which only an ioctl on the render node gives. The structures are the
 * kernel's user interface, declared here because Debian 12 has no header for xe. */
#include "backends/intel/intel.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

struct i915_item {
    uint64_t id;
    int32_t length; /* 0 asks for it. An error comes back here, negative. */
    uint32_t flags;
    uint64_t data;
};

struct i915_query {
    uint32_t n_items, flags;
    uint64_t items;
};

struct xe_query {
    uint64_t extensions;
    uint32_t id, size; /* A size of 0 asks for it. */
    uint64_t data, reserved[2];
};

/* As far as we read it, the two drivers' are alike. */
struct region {
    uint16_t class, instance;
    uint32_t unused;
    uint64_t total;
    uint64_t amount; /* What is free on i915; what is used on xe. */
    uint64_t rest[8];
};

#define I915_QUERY _IOWR('d', 0x79, struct i915_query)
#define XE_QUERY _IOWR('d', 0x40, struct xe_query)

enum {
    I915_MEMORY_REGIONS = 4,
    XE_MEMORY_REGIONS = 1,
    I915_HEADER_BYTES = 16, /* Both headers start with the number of regions. */
    XE_HEADER_BYTES = 8,
    DEVICE_MEMORY = 1,
};

/* Returns the size of the answer, or 0. With a `size` of 0 it only asks for that. */
static size_t query_regions(int fd, bool xe, void *data, size_t size)
{
    if (xe) {
        struct xe_query query = {
            .id = XE_MEMORY_REGIONS, .size = (uint32_t)size, .data = (uintptr_t)data};
        return ioctl(fd, XE_QUERY, &query) == 0 ? query.size : 0;
    }
    struct i915_item item = {
        .id = I915_MEMORY_REGIONS, .length = (int32_t)size, .data = (uintptr_t)data};
    struct i915_query query = {.n_items = 1, .items = (uintptr_t)&item};
    return ioctl(fd, I915_QUERY, &query) == 0 && item.length > 0 ? (size_t)item.length : 0;
}

bool intel_read_memory(struct dir root, const struct intel_gpu *intel, uint64_t *total,
                       uint64_t *used)
{
    const Pb__Device *device = intel->gpu->device;
    int fd =
        device->has_minor && !device->integrated ? dir_open(root, device->files[0], O_RDONLY) : -1;
    if (fd < 0)
        return false;
    uint64_t answer[1024] = {0};
    size_t size = query_regions(fd, intel->xe, NULL, 0);
    size = size && size <= sizeof(answer) && query_regions(fd, intel->xe, answer, size) == size
               ? size
               : 0;
    close(fd);

    uint32_t count;
    memcpy(&count, answer, sizeof(count));
    *total = *used = 0;
    struct region region;
    for (size_t at = intel->xe ? XE_HEADER_BYTES : I915_HEADER_BYTES;
         count-- && at + sizeof(region) <= size; at += sizeof(region)) {
        memcpy(&region, (const char *)answer + at, sizeof(region));
        if (region.class != DEVICE_MEMORY || region.total > INT64_MAX / ARRAY_LEN(answer))
            continue;
        *total += region.total;
        if (region.amount <= region.total)
            *used += intel->xe ? region.amount : region.total - region.amount;
    }
    return *total > 0;
}
