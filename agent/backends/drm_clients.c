#include "backends/drm_clients.h"

#include "base/text.h"

#include <errno.h>
#include <string.h>

#define TURNS_PER_SCAN 128 /* How many old processes are looked into each time. */

struct watched {
    uint32_t pid;
    uint64_t age; /* In scans. */
    bool is_client, denied;
};

struct drm_scanner {
    struct watched *items; /* In order of pid. */
    size_t count;
    size_t next_turn;
};

struct drm_scanner *drm_scanner_new(void)
{
    return xcalloc(1, sizeof(struct drm_scanner));
}

void drm_scanner_free(struct drm_scanner *scanner)
{
    free(scanner->items);
    free(scanner);
}

/* Brings the list up to date with the processes that there are now. */
static void list_processes(struct drm_scanner *scanner, struct dir proc, bool first)
{
    struct strings names = dir_list_numbered(dir_unrecorded(proc), ".", "");
    struct watched *items = xcalloc(names.count, sizeof(*items));
    for (size_t i = 0, old = 0; i < names.count; i++) {
        uint32_t pid = (uint32_t)strtoul(names.items[i], NULL, 10);
        while (old < scanner->count && scanner->items[old].pid < pid)
            old++;
        bool known = old < scanner->count && scanner->items[old].pid == pid;
        /* Those that were there before the agent are not young. */
        items[i] = known ? scanner->items[old]
                         : (struct watched){.pid = pid, .age = first ? UINT32_MAX : 0};
        items[i].age++;
    }
    free(scanner->items);
    scanner->items = items;
    scanner->count = names.count;
}

static void look_into(struct dir proc, struct watched *process, struct drm_scan *scan)
{
    struct dir dir = dir_sub(proc, "%u", process->pid);
    struct strings descriptors;
    process->denied = !dir_find_links(dir, "fd", "/dev/dri/", &descriptors) &&
                      (errno == EACCES || errno == EPERM);
    process->is_client = descriptors.count > 0;

    for (size_t i = 0; i < descriptors.count; i++) {
        struct drm_descriptor found = {
            .pid = process->pid,
            .file = dir_link(dir_sub(dir, "fd"), descriptors.items[i]),
            .fdinfo = dir_text(dir_sub(dir, "fdinfo"), descriptors.items[i]),
        };
        if (found.file)
            ARENA_APPEND(proc.arena, scan->items, scan->count, found);
    }
}

struct drm_scan drm_scan(struct drm_scanner *scanner, struct dir proc)
{
    bool first = scanner->next_turn == 0;
    list_processes(scanner, proc, first);
    size_t count = scanner->count, start = count ? scanner->next_turn % count : 0;
    scanner->next_turn = start + TURNS_PER_SCAN;

    struct drm_scan scan = {.available = count > 0, .thorough = first || count <= TURNS_PER_SCAN};
    for (size_t i = 0; i < count; i++) {
        struct watched *process = &scanner->items[i];
        /* A program opens its GPU some while after it starts. */
        bool young = process->age <= 8 || (process->age <= 64 && process->age % 4 == 0);
        if (scan.thorough || young || process->is_client ||
            (i + count - start) % count < TURNS_PER_SCAN)
            look_into(proc, process, &scan);
        scan.denied = scan.denied || process->denied;
    }
    return scan;
}
