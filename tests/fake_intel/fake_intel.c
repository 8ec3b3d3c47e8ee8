/* Preloaded into the agent, this stands in for the two things that it asks of Intel's drivers by
 * system call. It shares no declaration with the agent, so it checks the agent's.
 *
 * $FAKE_PERF lists "CONFIG=STEP" in hex: each reading of that event is STEP higher than the last
 * and 0x100 ns later. Other events do not exist, and "denied" refuses all.
 * $FAKE_VRAM is "TOTAL USED" in bytes, for each of two regions.
 *
 * It also makes any driver's files fail. Reading a file or an event that holds "FAKE_ERRNO=N" fails
 * with that errno, and so does an ioctl on it. An event holds that if its STEP is "!N". A file that
 * holds "FAKE_WEDGED" is the render node of a wedged i915. */
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/ioctl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    PMU_TYPE = 4242,
    PMU_CPU = 1,
    REGION_BYTES = 88,
};

#define FAILURE "FAKE_ERRNO="

/* Whether the bytes ask for a failure, whose errno is then set. */
static int asks_to_fail(const char *bytes, ssize_t size)
{
    char text[32] = {0};
    memcpy(text, bytes, size < 0 ? 0 : size < 31 ? (size_t)size : 31);
    if (strncmp(text, FAILURE, strlen(FAILURE)) != 0)
        return 0;
    errno = (int)strtol(text + strlen(FAILURE), NULL, 10);
    return 1;
}

ssize_t read(int fd, void *buf, size_t nbytes)
{
    ssize_t (*real)(int, void *, size_t) = dlsym(RTLD_NEXT, "read");
    ssize_t size = real(fd, buf, nbytes);
    return asks_to_fail(buf, size) ? -1 : size;
}

static ssize_t real_pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    __typeof__(pread) *real = dlsym(RTLD_NEXT, "pread");
    return real(fd, buf, nbytes, offset);
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    ssize_t size = real_pread(fd, buf, nbytes, offset);
    return asks_to_fail(buf, size) ? -1 : size;
}

static long open_event(const struct perf_event_attr *attributes, long pid, long cpu)
{
    char key[32];
    snprintf(key, sizeof(key), " %" PRIx64 "=", (uint64_t)attributes->config);
    const char *events = getenv("FAKE_PERF"), *found = events ? strstr(events, key) : NULL;
    errno = events && strcmp(events, "denied") == 0 ? EACCES : ENOENT;
    int ends[2];
    if (!found || attributes->type != PMU_TYPE || (int)pid != -1 || (int)cpu != PMU_CPU ||
        attributes->read_format != PERF_FORMAT_TOTAL_TIME_ENABLED || pipe(ends) != 0)
        return -1;

    uint64_t step = strtoull(found + strlen(key), NULL, 16), readings[256][2];
    for (uint64_t i = 0; i < 256; i++) {
        readings[i][0] = 1000 + i * step;
        readings[i][1] = i * 0x100;
        if (found[strlen(key)] == '!')
            snprintf((char *)readings[i], sizeof(readings[i]), FAILURE "%.3s",
                     found + strlen(key) + 1);
    }
    ssize_t written = write(ends[1], readings, sizeof(readings));
    close(ends[1]);
    return written > 0 ? ends[0] : -1;
}

/* The agent's own calls have at most five arguments. */
long syscall(long sysno, ...)
{
    va_list list;
    va_start(list, sysno);
    void *first = va_arg(list, void *);
    long rest[4];
    for (int i = 0; i < 4; i++)
        rest[i] = va_arg(list, long);
    va_end(list);
    if (sysno == SYS_perf_event_open)
        return open_event(first, rest[0], rest[1]);
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    return real(sysno, first, rest[0], rest[1], rest[2], rest[3]);
}

/* One region of system memory and two of the device's. Returns their size with the header. */
static uint32_t give_regions(char *out, uint32_t size, uint32_t header, int gives_free)
{
    char *end = getenv("FAKE_VRAM");
    uint64_t total = end ? strtoull(end, &end, 10) : 0, used = end ? strtoull(end, NULL, 10) : 0;
    uint64_t amounts[] = {total, gives_free ? total - used : used};
    for (size_t i = 0; size && i < 3; i++) {
        out[0] = 3;
        out[header + i * REGION_BYTES] = (char)(i > 0);
        memcpy(out + header + i * REGION_BYTES + 8, amounts, sizeof(amounts));
    }
    return header + 3 * REGION_BYTES;
}

int ioctl(int fd, unsigned long request, void *argument)
{
    struct query {
        uint64_t first;
        uint32_t second, third;
        char *data;
    } *query = argument;

    char node[32] = {0};
    if (_IOC_TYPE(request) == 'd' && asks_to_fail(node, real_pread(fd, node, sizeof(node) - 1, 0)))
        return -1;
    if (request == 0x6458) { /* i915's throttle */
        errno = EIO;
        return strstr(node, "FAKE_WEDGED") ? -1 : 0;
    }
    if (request == 0xc0286440 && query->second == 1) { /* xe: extensions, id, size, data */
        query->third = give_regions(query->data, query->third, 8, 0);
        return 0;
    }
    if (request == 0xc0106479) { /* i915: a list of id, length, flags, data */
        query = ((struct query **)argument)[1];
        query->second = query->first == 4 ? give_regions(query->data, query->second, 16, 1) : 0;
        return 0;
    }
    int (*real)(int, unsigned long, void *) = dlsym(RTLD_NEXT, "ioctl");
    return real(fd, request, argument);
}
