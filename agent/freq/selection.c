#include "freq/selection.h"

#include "base/idset.h"
#include "base/pci.h"
#include "base/text.h"
#include "gres_pb/conf_files.h"
#include "gres_pb/machine.h"
#include "wire/device.h"

#include <string.h>
#include <strings.h>

static bool load(struct arena *arena, const char *path, const Pb__ConfFiles **out,
                 struct error *err)
{
    *out = path ? conf_files_load(arena, path, err) : NULL;
    return *out || !path;
}

static bool give_indexes(struct arena *arena, const Pb__FreqJob *job, struct selected *all,
                         struct error *err)
{
    const Pb__ConfFiles *gres, *slurm;
    if (!load(arena, job->gres_conf, &gres, err) || !load(arena, job->slurm_conf, &slurm, err))
        return false;
    struct gres_config config = {.gres = conf_files_gres(arena, gres),
                                 .slurm = conf_files_slurm(arena, slurm)};
    const char *name = slurm_conf_node_name(arena, config.slurm, job->inventory->node);
    const struct machine *machine =
        machine_describe(arena, name, job->inventory, job->conditions, LOST_KEEP_THEIR_PLACE);

    struct gres_work work = {.arena = arena};
    const struct numbered_gpu *gpus = machine_number_gpus(&work, &config, machine);
    if (!gpus) {
        const struct gres_note *note = gres_fatal_note(&work);
        error_set(err, ERR_INVALID, "%s", note->message);
        return note->source.file && FAIL_WITHIN(err, "%s:%u", note->source.file, note->source.line);
    }
    for (size_t i = 0; i < job->inventory->n_devices; i++)
        PB_COPY(&all[i], &gpus[i], index);
    return true;
}

static bool is_named(struct arena *arena, const struct selected *gpu, const char *word)
{
    const Pb__Device *device = gpu->device;
    pci_address address;
    return text_equal(word, "all") || (device->uuid && strcasecmp(word, device->uuid) == 0) ||
           text_equal(word, device_name(arena, device)) ||
           (pci_parse(word, &address) && text_equal(pci_format(arena, address), device->pci));
}

static void add(struct arena *arena, struct selection *selection, struct selected gpu)
{
    for (size_t i = 0; i < selection->count; i++)
        if (selection->items[i].device == gpu.device)
            return;
    ARENA_APPEND(arena, selection->items, selection->count, gpu);
}

/* `unindexed` is the reason why the GPUs' indexes are unknown, or NULL if they are known. */
static bool add_word(struct arena *arena, struct selection all, const struct error *unindexed,
                     const char *word, struct selection *out, struct error *err)
{
    size_t found = 0;
    for (size_t i = 0; i < all.count; i++) {
        if (is_named(arena, &all.items[i], word)) {
            add(arena, out, all.items[i]);
            found++;
        }
    }
    if (found || text_equal(word, "all"))
        return true;

    struct idset indexes;
    if (!idset_parse(word, &indexes))
        return FAIL(err, ERR_INVALID, "no GPU here has '%.100s' as its index, PCI address or UUID",
                    word);
    if (unindexed)
        return FAIL(err, ERR_INVALID, "the GPUs' indexes are unknown: %s", unindexed->message);
    for (size_t i = 0; i < all.count; i++) {
        if (all.items[i].has_index && idset_has(&indexes, all.items[i].index)) {
            add(arena, out, all.items[i]);
            found++;
        }
    }
    return (found && found == idset_count(&indexes)) ||
           FAIL(err, ERR_INVALID,
                "there is no GPU for %s '%.100s'; `gpuroll-agent freq resolve` lists them",
                found ? "some of the indexes" : "the index", word);
}

/* Strips the node from a GPU's id. The aggregator's name for this node may differ from the
 * agent's. */
static const char *without_node(const char *word)
{
    const char *slash = strchr(word, '/');
    return slash && !memchr(word, ':', (size_t)(slash - word)) ? slash + 1 : word;
}

bool freq_selection_make(struct arena *arena, const Pb__FreqJob *job, struct strings words,
                         struct selection *out, struct error *err)
{
    struct selection all = {.count = job->inventory->n_devices};
    all.items = arena_alloc(arena, all.count * sizeof(*all.items));
    for (size_t i = 0; i < all.count; i++)
        all.items[i] =
            (struct selected){job->inventory->devices[i], .condition = job->conditions[i]};
    struct error cause;
    bool indexed = give_indexes(arena, job, all.items, &cause);

    *out = (struct selection){0};
    for (size_t i = 0; i < words.count; i++)
        if (!add_word(arena, all, indexed ? NULL : &cause, without_node(words.items[i]), out, err))
            return false;
    return true;
}
