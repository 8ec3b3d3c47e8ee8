#include "faults.h"

#include "base/file.h"
#include "base/text.h"
#include "wire/decode.h"

#include <unistd.h>

#define FILE_NAME "faults"
#define FORMAT_VERSION 1

static bool is_whole(const Pb__SavedFaults *saved)
{
    /* The field after the faults is always written, so a file that was cut short lacks it. */
    bool whole =
        saved && saved->version && saved->boot_id && saved->machine && saved->has_kernel_log_next;
    for (size_t i = 0; whole && i < saved->n_faults; i++)
        whole = saved->faults[i]->pci && saved->faults[i]->reason && saved->faults[i]->detail;
    return whole;
}

static void take_lost_links(struct lost_links *lost, const Pb__SavedFaults *saved)
{
    for (size_t i = 0; i < saved->n_lost_links; i++) {
        const Pb__LostLinks *item = saved->lost_links[i];
        lost_links_set(lost, (struct linked_part){item->pci, item->pci_id, item->port},
                       item->expected);
    }
    lost->changed = false;
}

static bool read_file(struct faults *faults, const char *path, struct error *err)
{
    AUTO(arena) arena = arena_new();
    struct bytes bytes;
    bytes.data = (const uint8_t *)file_read(arena, path, report_limits.max_bytes, &bytes.size, err);
    if (!bytes.data)
        return false;
    const Pb__SavedFaults *saved =
        message_decode(arena, &pb__saved_faults__descriptor, bytes, &report_limits, err);
    if (saved && saved->version == FORMAT_VERSION &&
        text_equal(saved->machine, faults->place.machine))
        take_lost_links(&faults->lost_links, saved);
    if (saved && saved->boot_id && saved->machine &&
        (!text_equal(saved->boot_id, faults->place.boot_id) ||
         !text_equal(saved->machine, faults->place.machine)))
        return true;
    if (saved && saved->version > FORMAT_VERSION)
        return FAIL(err, ERR_INVALID, "%s has format %u, from a newer gpuroll", path,
                    saved->version);
    if (!is_whole(saved))
        return FAIL(err, ERR_INVALID, "%s is damaged", path);

    for (size_t i = 0; i < saved->n_faults; i++)
        faults_add(faults, saved->faults[i], 0);
    faults->kernel_log_next = saved->kernel_log_next;
    faults->changed = false;
    return true;
}

struct faults *faults_load(const char *state_dir, struct sysroot *root, const char *sysroot)
{
    struct faults *faults = xcalloc(1, sizeof(*faults));
    faults->arena = arena_new();
    faults->place = state_file_locate(faults->arena, state_dir, root, sysroot);
    const char *path = arena_printf(faults->arena, "%s/" FILE_NAME, text_or(state_dir, ""));
    struct error err;
    if (state_dir && access(path, F_OK) == 0 && !read_file(faults, path, &err))
        faults->unreadable = text_clean(arena_strdup(faults->arena, err.message));
    return faults;
}

void faults_free(struct faults *faults)
{
    for (size_t i = 0; i < faults->count; i++)
        pb__saved_fault__free_unpacked(faults->items[i].saved, NULL);
    free(faults->items);
    lost_links_clear(&faults->lost_links, NULL, NULL);
    arena_free(faults->arena);
    free(faults);
}

Pb__SavedFault faults_make_for_device(const Pb__Device *device, Pb__Sign sign, const char *detail)
{
    Pb__SavedFault fault = PB__SAVED_FAULT__INIT;
    fault.pci = device->pci;
    fault.uuid = device->instance ? NULL : device->uuid;
    fault.detail = (char *)detail;
    PB_SET(&fault, sign, sign);
    return fault;
}

void faults_add(struct faults *faults, const Pb__SavedFault *fault, mono_ns now)
{
    for (struct fault *old = faults->items; old < faults->items + faults->count; old++) {
        if (text_equal(old->saved->pci, fault->pci) && old->saved->sign == fault->sign &&
            old->saved->xid == fault->xid) {
            *old = (struct fault){old->saved, .seen_at = now};
            return;
        }
    }
    /* Faults come and go for as long as the agent runs, so each has memory of its own. */
    AUTO(arena) arena = arena_new();
    struct bytes bytes = message_pack(arena, &fault->base);
    Pb__SavedFault *copy = pb__saved_fault__unpack(NULL, bytes.size, bytes.data);
    if (!copy)
        out_of_memory();
    faults->items = xrealloc(faults->items, (faults->count + 1) * sizeof(*faults->items));
    faults->items[faults->count++] = (struct fault){copy, .seen_at = now};
    faults->changed = true;
}

void faults_drop_ended(struct faults *faults)
{
    size_t kept = 0;
    for (size_t i = 0; i < faults->count; i++) {
        if (faults->items[i].ended)
            pb__saved_fault__free_unpacked(faults->items[i].saved, NULL);
        else
            faults->items[kept++] = faults->items[i];
    }
    faults->changed = faults->changed || kept < faults->count;
    faults->count = kept;
}

struct strings faults_clear(struct faults *faults, struct arena *arena)
{
    struct strings lines = {0};
    if (faults->unreadable) {
        strings_add(arena, &lines, arena_strdup(arena, TAKE(faults->unreadable)));
        faults->changed = true;
    }
    for (struct fault *fault = faults->items; fault < faults->items + faults->count; fault++) {
        strings_add(arena, &lines,
                    arena_printf(arena, "GPU %s: %s", fault->saved->pci, fault->saved->detail));
        fault->ended = true;
    }
    faults_drop_ended(faults);
    return lines;
}

bool faults_save(struct faults *faults, struct error *err)
{
    /* Overwriting a file that could not be read would clear the faults in it. */
    faults->changed |= faults->lost_links.changed;
    faults->lost_links.changed = false;
    if (!faults->changed || faults->unreadable)
        return true;

    AUTO(arena) arena = arena_new();
    Pb__SavedFaults *saved = PB_NEW(arena, saved_faults);
    PB_SET(saved, version, FORMAT_VERSION);
    saved->boot_id = (char *)faults->place.boot_id;
    saved->machine = (char *)faults->place.machine;
    PB_SET(saved, kernel_log_next, faults->kernel_log_next);
    for (size_t i = 0; i < faults->count; i++)
        PB_ADD(arena, saved, faults, faults->items[i].saved);
    for (size_t i = 0; i < faults->lost_links.count; i++)
        PB_ADD(arena, saved, lost_links, &faults->lost_links.items[i]);
    faults->changed = !state_file_write(&faults->place, FILE_NAME, &saved->base, err);
    return !faults->changed;
}
