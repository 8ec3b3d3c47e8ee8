#include "gres_pb/machine.h"

#include "base/text.h"
#include "wire/device.h"

static unsigned vendor_flag(Pb__Vendor vendor)
{
    return vendor == PB__VENDOR__VENDOR_NVIDIA ? GRES_NVIDIA
           : vendor == PB__VENDOR__VENDOR_AMD  ? GRES_AMD
                                               : GRES_INTEL;
}

static bool is_numbered(const char *path, const char *prefix)
{
    uint64_t number;
    return text_to_u64(text_after(path, prefix), 10, &number);
}

/* Guesses whether a file exists when the agent cannot see /dev. The files that the drivers name are
 * assumed to exist. Any other GPU file is absent, provided that the files of all GPUs of that
 * vendor are known. */
static enum gres_presence infer_file(const struct gres_node *node, const char *path)
{
    unsigned vendors = is_numbered(path, "/dev/nvidia")        ? GRES_NVIDIA
                       : is_numbered(path, "/dev/dri/renderD") ? GRES_AMD | GRES_INTEL
                                                               : 0;
    bool all_told = vendors != 0;
    for (const struct gres_gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        if (strings_contain(gpu->all_files, path))
            return GRES_PRESENT;
        all_told = all_told && (!(gpu->vendor & vendors) || gpu->files.count || gpu->driverless);
    }
    return all_told ? GRES_ABSENT : GRES_UNSEEN;
}

static enum gres_presence find_file(const void *context, const char *path)
{
    const struct machine *machine = context;
    if (strings_contain(machine->lost_files, path) ||
        (machine->assume_files && device_is_gpu_file(path)))
        return GRES_PRESENT;
    if (!machine->inventory->dev_seen || !device_is_gpu_file(path))
        return infer_file(&machine->node, path);
    return strings_contain(PB_STRINGS(machine->inventory, dev_files), path) ? GRES_PRESENT
                                                                            : GRES_ABSENT;
}

static void count_nvlinks(struct arena *arena, struct machine *machine, struct gres_gpu *gpus)
{
    size_t count = machine->node.n_gpus;
    for (size_t from = 0; from < count; from++) {
        const Pb__Device *device = machine->devices[from];
        uint32_t *nvlinks = device->n_links ? arena_alloc(arena, count * sizeof(*nvlinks)) : NULL;
        for (size_t i = 0; nvlinks && i < device->n_links; i++)
            for (size_t to = 0; to < count; to++)
                if (text_equal(device->links[i]->peer, machine->devices[to]->pci))
                    nvlinks[gpus[to].card] = device->links[i]->count;
        gpus[from].nvlinks = nvlinks;
    }
}

static struct gres_gpu describe_gpu(struct arena *arena, const Pb__Device *device,
                                    Pb__Reason condition)
{
    return (struct gres_gpu){
        .vendor = vendor_flag(device->vendor),
        .model = device->model,
        .profile = device->profile,
        .slice = device->instance != NULL,
        .integrated = device->integrated,
        .driverless = condition == PB__REASON__REASON_NO_DRIVER ||
                      condition == PB__REASON__REASON_DISABLED || !device->driver,
        .files = device_gres_files(arena, device),
        .all_files = PB_STRINGS(device, files),
        .cores = device->cores,
        .seen_by_nvml = device->has_vendor_index,
    };
}

/* An agent that cannot see /dev lists no links, but udev's names follow from the PCI address. */
static void add_by_path(struct arena *arena, struct gres_node *node, const Pb__Device *device)
{
    for (size_t i = 0; i < device->n_files && !device->instance; i++) {
        const char *name = text_after(device->files[i], "/dev/dri/");
        if (name)
            ARENA_APPEND(arena, node->file_links, node->n_file_links,
                         (struct gres_file_link){
                             arena_printf(arena, "/dev/dri/by-path/pci-%s-%s", device->pci,
                                          text_after(name, "card") ? "card" : "render"),
                             device->files[i]});
    }
}

static void add_file_links(struct arena *arena, struct machine *machine)
{
    struct gres_node *node = &machine->node;
    const Pb__Inventory *inventory = machine->inventory;
    for (size_t i = 0; i < inventory->n_dev_links; i++) {
        const Pb__FileLink *link = inventory->dev_links[i];
        if (link->path && link->target)
            ARENA_APPEND(arena, node->file_links, node->n_file_links,
                         (struct gres_file_link){link->path, link->target});
    }
    for (size_t i = 0; i < node->n_gpus && !inventory->dev_seen; i++)
        add_by_path(arena, node, machine->devices[i]);
}

struct machine *machine_describe(struct arena *arena, const char *name,
                                 const Pb__Inventory *inventory, const Pb__Reason *conditions,
                                 enum lost_gpus lost)
{
    size_t most = inventory->n_devices + inventory->n_ignored, count = 0;
    struct gres_gpu *gpus = arena_alloc(arena, most * sizeof(*gpus));
    struct machine *machine = ARENA_NEW(arena, struct machine);
    machine->inventory = inventory;
    machine->devices = arena_alloc(arena, most * sizeof(*machine->devices));
    machine->rows = arena_alloc(arena, most * sizeof(*machine->rows));

    for (size_t shown = 0, ignored = 0; shown + ignored < most;) {
        bool is_shown =
            ignored == inventory->n_ignored ||
            (shown < inventory->n_devices &&
             device_compare(inventory->devices[shown], inventory->ignored[ignored]) < 0);
        Pb__Reason condition = is_shown ? conditions[shown] : PB__REASON__REASON_UNSPECIFIED;
        machine->rows[count] = is_shown ? shown : SIZE_MAX;
        const Pb__Device *device =
            is_shown ? inventory->devices[shown++] : inventory->ignored[ignored++];
        if (condition == PB__REASON__REASON_LOST && lost == LOST_ARE_GONE)
            continue;
        for (size_t i = 0; condition == PB__REASON__REASON_LOST && i < device->n_files; i++)
            strings_add(arena, &machine->lost_files, device->files[i]);

        gpus[count] = describe_gpu(arena, device, condition);
        gpus[count].card = count && text_equal(device->pci, machine->devices[count - 1]->pci)
                               ? gpus[count - 1].card
                               : count;
        machine->devices[count++] = device;
    }

    const Pb__CpuTopology *cpu = inventory->cpu;
    machine->node = (struct gres_node){.name = name,
                                       .gpus = gpus,
                                       .n_gpus = count,
                                       .find_file = find_file,
                                       .context = machine,
                                       .socket_cores = cpu ? cpu->socket_cores : NULL,
                                       .n_sockets = cpu ? cpu->n_socket_cores : 0};
    count_nvlinks(arena, machine, gpus);
    add_file_links(arena, machine);
    return machine;
}

struct numbered_gpu *machine_number_gpus(struct gres_work *work, const struct gres_config *config,
                                         const struct machine *machine)
{
    struct gres_list records;
    if (!gres_merge(work, config, &machine->node, &records))
        return NULL;
    records = gres_bind(work, &machine->node, records);
    struct numbered_gpu *gpus =
        arena_alloc(work->arena, machine->inventory->n_devices * sizeof(*gpus));
    uint32_t index = 0;
    GRES_EACH (record, records) {
        if (!gres_is(record, GRES_GPU))
            continue;
        size_t row = record->gpu ? machine->rows[record->gpu - 1] : SIZE_MAX;
        if (row != SIZE_MAX)
            gpus[row] = (struct numbered_gpu){true, index, record->type};
        index++;
    }
    return gpus;
}
