#include "backends/amd/kfd.h"

#include "base/text.h"
#include "gres/record.h"
#include "wire/device.h"
#include "wire/load.h"

#include <inttypes.h>

#define NODES "/sys/class/kfd/kfd/topology/nodes"
#define PROCESSES "/sys/class/kfd/kfd/proc"
#define FUNCTION_BITS 7 /* On a partitioned GPU they hold the partition's number. */

/* A GPU, or one partition of it. */
struct kfd_node {
    pci_address card;
    unsigned partition;
    bool has_position;
    /* Its position among the GPU nodes. It is unknown if an earlier node cannot be read. */
    uint32_t position;
    uint64_t device_id, unique_id, hive_id, render_minor, gpu_id, memory_bytes; /* 0 if unknown. */
};

struct kfd_nodes {
    struct kfd_node *items;
    size_t count;
    bool incomplete; /* A node that may be a GPU could not be read. */
};

static uint64_t property(struct arena *arena, const char *properties, const char *key)
{
    uint64_t value;
    return text_to_u64(text_field(arena, properties, key, ' '), 10, &value) ? value : 0;
}

static struct kfd_nodes read_nodes(const struct discovery *discovery, struct arena *arena)
{
    struct dir all = {.root = discovery->root, .arena = arena, .path = NODES};
    struct strings names = dir_list_numbered(all, ".", "");
    struct kfd_nodes nodes = {0};
    for (size_t i = 0; i < names.count; i++) {
        struct dir dir = dir_sub(all, "%s", names.items[i]);
        const char *text = dir_text(dir, "properties");
        uint64_t location = property(arena, text, "location_id"),
                 domain = property(arena, text, "domain");
        if (text_equal(text_field(arena, text, "simd_count", ' '), "0"))
            continue; /* A CPU. */
        if (!property(arena, text, "simd_count") || location > 0xffff || domain > UINT32_MAX ||
            !text_field(arena, text, "location_id", ' ')) {
            nodes.incomplete = true; /* A device cgroup hides the GPUs that it denies. */
            continue;
        }

        struct kfd_node node = {
            .card = domain << 16 | (location & ~(uint64_t)FUNCTION_BITS),
            .partition = location & FUNCTION_BITS,
            .has_position = !nodes.incomplete,
            .position = (uint32_t)nodes.count,
            .device_id = property(arena, text, "device_id"),
            .unique_id = property(arena, text, "unique_id"),
            .hive_id = property(arena, text, "hive_id"),
            .render_minor = property(arena, text, "drm_render_minor"),
            .memory_bytes =
                property(arena, dir_text(dir, "mem_banks/0/properties"), "size_in_bytes"),
        };
        if (discovery_find(discovery, domain << 16 | location))
            /* A device has this address, so the bits really are a PCI function. */
            node.card |= node.partition;
        dir_u64(dir, "gpu_id", &node.gpu_id);
        ARENA_APPEND(arena, nodes.items, nodes.count, node);
    }
    return nodes;
}

const char *kfd_fingerprint(const struct sample *sample)
{
    struct dir nodes = sample_dir(sample, NODES);
    return arena_printf(sample->arena, "%s %s", text_or(dir_text(nodes, "../generation_id"), "-"),
                        strings_join(sample->arena, dir_list(nodes, "."), " "));
}

void kfd_add_gpus(struct discovery *discovery)
{
    AUTO(arena) scratch = arena_new();
    struct kfd_nodes nodes = read_nodes(discovery, scratch);
    for (const struct kfd_node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        if (discovery_find(discovery, node->card))
            continue;
        struct gpu *gpu = discovery_gpu(discovery, node->card);
        discovery_set_gpu_ids(discovery, gpu, PCI_VENDOR_AMD, (uint16_t)node->device_id);
        gpu->device->driver = "amdgpu";
    }
}

/* ROCr matches KFD's unique id, not the one in the PCI folder, and rejects an id that two nodes
 * share. */
static Pb__KfdName *name_of(struct arena *arena, struct kfd_nodes nodes,
                            const struct kfd_node *node)
{
    Pb__KfdName *name = PB_NEW(arena, kfd_name);
    PB_COPY(name, node, position);
    size_t same_id = 0;
    for (size_t i = 0; i < nodes.count; i++)
        same_id += nodes.items[i].unique_id == node->unique_id;
    if (node->unique_id && same_id == 1)
        name->uuid = arena_printf(arena, "%016" PRIx64, node->unique_id);
    return name;
}

static void describe(struct discovery *discovery, struct gpu *gpu, const struct kfd_node *node)
{
    Pb__Device *device = gpu->device;
    gpu->kfd_id = node->gpu_id;
    if (node->unique_id && (!device->uuid || device->instance))
        device->uuid = arena_printf(discovery->arena, "%016" PRIx64, node->unique_id);
    if (node->hive_id)
        device->xgmi_group = arena_printf(discovery->arena, "%016" PRIx64, node->hive_id);
    if (!device->has_memory_bytes && node->memory_bytes && node->memory_bytes <= INT64_MAX)
        PB_SET(device, memory_bytes, node->memory_bytes);
    if (!device->has_minor && node->render_minor && node->render_minor <= UINT32_MAX) {
        PB_SET(device, minor, (uint32_t)node->render_minor);
        PB_ADD(discovery->arena, device, files,
               arena_printf(discovery->arena, "/dev/dri/renderD%u", device->minor));
    }
}

/* Each partition of a card but the first is a platform device, by whose name Kubernetes knows it.
 */
static char *find_platform_device(const struct discovery *discovery, uint32_t render_minor)
{
    struct dir drm = discovery_dir(discovery, "/sys/class/drm");
    char *name = dir_link_name(dir_sub(drm, "renderD%u", render_minor), "device");
    return text_after(name, "amdgpu_xcp") ? name : NULL;
}

static void describe_card(struct discovery *discovery, struct gpu *card, struct kfd_nodes nodes)
{
    size_t count = 0;
    unsigned numbers_used = 0;
    for (const struct kfd_node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        count += node->card == card->address;
        numbers_used |= node->card == card->address ? 1U << node->partition : 0;
    }
    /* Some kernels give all partitions the same number. They are then numbered by their order. */
    bool numbered = (size_t)__builtin_popcount(numbers_used) == count;
    char *mode =
        gres_type_of_model(discovery->arena, dir_label(discovery_dir(discovery, card->path),
                                                       "current_compute_partition"));
    bool divided = count > 1 || (mode && !text_equal(mode, "spx") && !text_equal(mode, "unknown"));

    if (nodes.count || nodes.incomplete)
        card->device->kfd = PB_NEW(discovery->arena, kfd_name);
    if (!count && nodes.count && !nodes.incomplete) {
        card->condition = PB__REASON__REASON_UNUSABLE;
        card->cause = "KFD lists other GPUs but not this one, so ROCm cannot use it";
        card->fix = "see why in `dmesg | grep kfd`, then reload amdgpu or reboot";
    } else if (!count && divided) {
        card->condition = PB__REASON__REASON_UNCONFIGURED; /* Its partitions cannot be seen. */
    }
    unsigned position = 0;
    for (const struct kfd_node *node = nodes.items; node < nodes.items + nodes.count; node++) {
        if (node->card != card->address)
            continue;
        struct gpu *gpu = card;
        if (divided) {
            gpu = discovery_slice(
                discovery, card,
                arena_printf(discovery->arena, "xcp%u", numbered ? node->partition : position++));
            gpu->device->profile = mode;
            gpu->device->n_files = 0;
            gpu->device->has_minor = gpu->device->has_memory_bytes = false;
        }
        describe(discovery, gpu, node);
        if (divided && gpu->device->has_minor)
            gpu->device->platform_device = find_platform_device(discovery, gpu->device->minor);
        gpu->device->kfd = name_of(discovery->arena, nodes, node);
    }
}

void kfd_describe_gpus(struct discovery *discovery)
{
    AUTO(arena) scratch = arena_new();
    struct kfd_nodes nodes = read_nodes(discovery, scratch);
    for (size_t i = 0, n_cards = discovery->n_gpus; i < n_cards; i++)
        if (text_equal(discovery->gpus[i]->device->driver, "amdgpu"))
            describe_card(discovery, discovery->gpus[i], nodes);
}

static bool has_queue_on(struct dir process, uint64_t kfd_id)
{
    struct strings queues = dir_list(process, "queues");
    for (size_t i = 0; i < queues.count; i++) {
        uint64_t id;
        if (dir_u64(dir_sub(process, "queues/%s", queues.items[i]), "gpuid", &id) && id == kfd_id)
            return true;
    }
    return false;
}

void kfd_add_processes(const struct sample *sample, size_t index)
{
    uint64_t kfd_id = sample->discovery->gpus[index]->kfd_id;
    struct dir all = sample_dir(sample, kfd_id ? PROCESSES : NULL);
    struct strings pids = dir_list_numbered(all, ".", "");
    Pb__GpuLoad *load = sample->loads[index];

    for (size_t i = 0; i < pids.count; i++) {
        struct dir dir = dir_sub(all, "%s", pids.items[i]);
        uint32_t pid = (uint32_t)strtoul(pids.items[i], NULL, 10);
        uint64_t bytes = 0;
        bool measured = dir_u64(dir, arena_printf(sample->arena, "vram_%" PRIu64, kfd_id), &bytes);
        if (!bytes && !has_queue_on(dir, kfd_id)) {
            /* ROCm opens every GPU that it can see, used or not. */
            if (measured)
                load_drop_idle_process(load, pid);
            continue;
        }

        Pb__Process *process = load_find_process(sample->arena, load, pid);
        if (!process)
            continue;
        PB_SET(process, computes, true);
        process->has_busy_percent = false; /* DRM does not time the work on KFD's queues. */
        if (measured && bytes >= process->memory_bytes)
            PB_SET(process, memory_bytes, bytes);
    }
}
