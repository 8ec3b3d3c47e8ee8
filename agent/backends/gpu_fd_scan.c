#include "backends/gpu_fd_scan.h"

#include "base/clock.h"
#include "base/text.h"

#include <string.h>
#include <time.h>
#include <unistd.h>

/* Up to this many, every process's CPU time can be checked in each scan. */
#define FEW_PROCESSES 1024
/* When no full sweep is needed, this many processes are checked in rotation. */
#define TURNS_PER_SCAN 128
/* Where the drivers count their open files, the rotation is only a safety net. A process then sits
 * out one turn for every so many descriptors that it has. */
#define DESCRIPTORS_PER_TURN 256
#define MOST_TURNS_SKIPPED 60
/* A driver counts an open file some time before open() returns, so one change causes several
 * sweeps. */
#define SWEEPS_PER_CHANGE 3
#define SCANS_PER_LISTING 16
#define MAX_PIDS_TRIED 512 /* Past this, listing all of /proc is the cheaper way. */

struct watched {
    uint32_t pid;
    uint32_t n_files; /* The number of GPU files that it had open. */
    uint32_t turns_to_skip;
    bool known; /* It has been inspected at least once. */
    bool denied;
    bool is_kernels; /* It is a kernel thread, which has no descriptors. */
    uint64_t cpu_ns; /* Its CPU time when it was last inspected. */
};

struct gpu_fd_scanner {
    struct watched *items; /* In order of pid. */
    size_t count;
    size_t next_turn;
    uint64_t scans;
    /* The last pid that the kernel had assigned one and two scans ago, or 0. The range between them
     * is tried twice, because a process gets its pid a moment before it becomes visible. */
    uint64_t last_pid, earlier_pid;

    char *references;     /* The drivers' reference counts at the last scan, or NULL. */
    unsigned sweeps_left; /* The number of scans that must still check every process. */
};

struct gpu_fd_scanner *gpu_fd_scanner_new(void)
{
    return xcalloc(1, sizeof(struct gpu_fd_scanner));
}

void gpu_fd_scanner_free(struct gpu_fd_scanner *scanner)
{
    free(scanner->items);
    free(scanner->references);
    free(scanner);
}

/* Whether the pids in `proc` are those of the agent's own namespace, and not of a recording. */
static bool is_our_own(struct dir proc)
{
    uint64_t self;
    return text_to_u64(dir_link(proc, "self"), 10, &self) && self == (uint64_t)getpid();
}

/* Returns 0 if the process is gone, or if the pid belongs to a thread. */
static uint64_t cpu_time_ns(uint32_t pid)
{
    /* This is how the kernel encodes the id of a process's CPU clock. clock_getcpuclockid() gives
     * the same, but costs a second system call for each of thousands of processes. */
    clockid_t clock = (clockid_t)(~pid << 3 | 2);
    struct timespec time;
    if (clock_gettime(clock, &time) != 0)
        return 0;
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec + 1;
}

static void list_all(struct gpu_fd_scanner *scanner, struct dir proc)
{
    struct strings names = dir_list_numbered(proc, ".", "");
    struct watched *items = xcalloc(names.count, sizeof(*items));
    for (size_t i = 0, old = 0; i < names.count; i++) {
        uint32_t pid = (uint32_t)strtoul(names.items[i], NULL, 10);
        while (old < scanner->count && scanner->items[old].pid < pid)
            old++;
        bool known = old < scanner->count && scanner->items[old].pid == pid;
        items[i] = known ? scanner->items[old] : (struct watched){.pid = pid};
    }
    free(scanner->items);
    scanner->items = items;
    scanner->count = names.count;
}

/* Adds the processes whose pids are above `after`, up to `last`. */
static void list_new(struct gpu_fd_scanner *scanner, uint32_t after, uint32_t last)
{
    size_t at = 0;
    for (uint32_t pid = after + 1; pid <= last; pid++) {
        if (!cpu_time_ns(pid))
            continue;
        while (at < scanner->count && scanner->items[at].pid < pid)
            at++;
        if (at == scanner->count || scanner->items[at].pid != pid) {
            scanner->items = xrealloc(scanner->items, ++scanner->count * sizeof(struct watched));
            memmove(&scanner->items[at + 1], &scanner->items[at],
                    (scanner->count - 1 - at) * sizeof(struct watched));
        }
        scanner->items[at] = (struct watched){.pid = pid};
    }
}

/* Afterwards the list has every running process, and perhaps some that have ended. Returns whether
 * each pid that has been given out anew is marked as not known. */
static bool update_list(struct gpu_fd_scanner *scanner, struct dir proc, bool our_own)
{
    uint64_t last = 0, after = scanner->earlier_pid;
    if (!our_own || !dir_u64(proc, "sys/kernel/ns_last_pid", &last) || last > INT32_MAX)
        last = 0;
    bool by_pid = after && after <= scanner->last_pid && scanner->last_pid <= last &&
                  last - after <= MAX_PIDS_TRIED && scanner->scans % SCANS_PER_LISTING;
    if (by_pid)
        list_new(scanner, (uint32_t)after, (uint32_t)last);
    else
        list_all(scanner, proc);
    scanner->earlier_pid = scanner->last_pid;
    scanner->last_pid = last;
    return by_pid;
}

/* A process that has not run has opened nothing, and this check is far cheaper than listing its
 * descriptors. */
static bool has_run(struct watched *process)
{
    uint64_t before = process->cpu_ns;
    process->cpu_ns = cpu_time_ns(process->pid);
    return !process->cpu_ns || process->cpu_ns != before;
}

static void inspect_process(struct dir proc, struct watched *process, struct gpu_fd_scan *scan)
{
    size_t before = scan->fds.count, n_descriptors;
    enum gpu_fds_result result = gpu_fds_find(proc, process->pid, &scan->fds, &n_descriptors);
    size_t turns = n_descriptors / DESCRIPTORS_PER_TURN;
    process->turns_to_skip = turns < MOST_TURNS_SKIPPED ? (uint32_t)turns : MOST_TURNS_SKIPPED;
    process->denied = result == GPU_FDS_DENIED;
    process->is_kernels = result == GPU_FDS_KERNEL_THREAD;
    process->n_files = (uint32_t)(scan->fds.count - before);
    process->known = true;
}

static bool takes_its_turn(struct watched *process, bool drivers_count)
{
    if (!drivers_count || !process->turns_to_skip)
        return true;
    process->turns_to_skip--;
    return false;
}

/* Inspects the processes that had a GPU open. Returns false if any has opened or closed a GPU file,
 * because in the driver's count a close can hide an open by another process. */
static bool read_clients(struct gpu_fd_scanner *scanner, struct dir proc, struct gpu_fd_scan *scan)
{
    bool same = true;
    for (size_t i = 0; i < scanner->count; i++) {
        struct watched *process = &scanner->items[i];
        uint32_t before = process->n_files;
        if (!before)
            continue;
        inspect_process(proc, process, scan);
        same = same && process->n_files == before;
    }
    return same;
}

static bool references_changed(struct gpu_fd_scanner *scanner, const char *references)
{
    if (references ? text_equal(references, scanner->references) : !scanner->references)
        return false;
    free(scanner->references);
    scanner->references = references ? xstrdup(references) : NULL;
    return true;
}

static int compare_descriptors(const void *left, const void *right)
{
    const struct gpu_fd *a = left, *b = right;
    return a->pid != b->pid ? COMPARE(a->pid, b->pid) : text_compare(a->file, b->file);
}

struct gpu_fd_scan gpu_fd_scan(struct gpu_fd_scanner *scanner, struct dir proc,
                               const char *references, bool force_full_scan)
{
    bool our_own = is_our_own(dir_unrecorded(proc));
    struct gpu_fd_scan scan = {0};
    /* Read the known clients before listing processes, so that the list has the child of a client
     * that has just forked and exited. */
    bool same_clients = read_clients(scanner, proc, &scan);
    bool pids_followed = update_list(scanner, dir_unrecorded(proc), our_own);
    size_t count = scanner->count, start = count ? scanner->next_turn % count : 0;
    scanner->next_turn = start + TURNS_PER_SCAN;

    if (references_changed(scanner, references) || !same_clients || scanner->scans == 0 ||
        (!references && (force_full_scan || count <= FEW_PROCESSES)))
        scanner->sweeps_left = SWEEPS_PER_CHANGE;
    bool sweep = scanner->sweeps_left > 0;
    scanner->sweeps_left -= sweep;
    scanner->scans++;

    /* The agent has always just run, and has many files open. */
    uint32_t self = our_own ? (uint32_t)getpid() : 0;
    for (size_t i = 0; i < count; i++) {
        struct watched *process = &scanner->items[i];
        size_t turn = i >= start ? i - start : i + count - start;
        bool due = sweep || !process->known ||
                   (turn < TURNS_PER_SCAN && takes_its_turn(process, references));
        bool harmless = process->pid == self || (process->is_kernels && pids_followed);
        if (due && !process->n_files && !harmless && (!our_own || has_run(process)))
            inspect_process(proc, process, &scan);
        scan.denied = scan.denied || process->denied;
    }
    scan.available = count > 0;
    scan.thorough = sweep || references;
    sort(scan.fds.items, scan.fds.count, sizeof(*scan.fds.items), compare_descriptors);
    return scan;
}
