#include "collector.h"

#include "activity.h"
#include "backends/backend.h"
#include "base/text.h"
#include "cpu_topology.h"
#include "device_params.h"
#include "gres_pb/clocks.h"
#include "health.h"
#include "kubelet/file.h"
#include "link_timer.h"
#include "processes.h"
#include "wire/card.h"
#include "wire/decode.h"
#include "wire/device.h"
#include "wire/load.h"

#include <string.h>

/* The backends run in this order, and each sees what the earlier ones found. */
static const struct backend *const backends[] = {
    &pci_bus_backend,
    &nvidia_proc_backend,
    &nvml_backend,
    &xid_backend,
    &nvidia_users_backend,
    &amdgpu_backend,
    &intel_backend,
    &clock_tables_backend,
    &rdma_backend,
    &slurm_inputs_backend,
    &pci_names_backend,
    &card_symptoms_backend,
    &adapter_symptoms_backend,
};

/* When to discover again, counted in samples. */
enum {
    /* After a change, in this many samples in a row, because a driver's files appear one by one. */
    SETTLING_SAMPLES = 3,
    UNSETTLED_SAMPLES = 5, /* At this period while a backend waits for something. */
    /* At this period otherwise, for changes that no fingerprint shows, such as a CPU going
     * offline. */
    SETTLED_SAMPLES = 60,
};

#define MAX_PARAMS_WARNINGS 20 /* The limit for a report. The log has all of them. */

struct collector {
    void *states[ARRAY_LEN(backends)];
    struct discovery discovery;
    struct arena *sample_arena;
    char *fingerprint;
    unsigned settling, samples_left;
    struct link_timer link_timer;
    bool paused, saves_faults;
    struct process_users *users;
    struct activity activity;
    struct counters *counters;
    struct faults *faults;
    struct gpu_fd_scanner *scanner;
    struct checkpoint_file kubelet;
};

struct collector *collector_open(const struct collector_options *options, struct error *err)
{
    struct sysroot *root = sysroot_open(options->sysroot, err);
    if (!root)
        return NULL;

    struct collector *collector = xcalloc(1, sizeof(*collector));
    collector->discovery = (struct discovery){.root = root, .options = options};
    collector->users = process_users_new();
    collector->counters = counters_new();
    collector->faults = faults_load(options->state_dir, root, options->sysroot);
    collector->scanner = gpu_fd_scanner_new();
    collector->sample_arena = arena_new();
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->open)
            collector->states[i] = backends[i]->open();
    return collector;
}

void collector_free(struct collector *collector)
{
    if (!collector)
        return;
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->close)
            backends[i]->close(collector->states[i]);
    arena_free(collector->discovery.arena);
    arena_free(collector->sample_arena);
    arena_free(collector->activity.arena);
    arena_free(collector->kubelet.arena);
    process_users_free(collector->users);
    counters_free(collector->counters);
    faults_free(collector->faults);
    gpu_fd_scanner_free(collector->scanner);
    sysroot_free(collector->discovery.root);
    free(collector->fingerprint);
    free(collector);
}

void collector_configure(struct collector *collector, const struct collector_options *options)
{
    collector->discovery.options = options;
    collector->samples_left = 0;
}

/* Returns whether an earlier GPU is still present, or was replaced when its card was repartitioned.
 * An AMD card's mode fixes its partitions, so while the mode is unchanged a missing partition is
 * lost. */
static bool is_accounted_for(const struct discovery *discovery, const struct gpu *old)
{
    bool card_found = false, same_mode = false;
    for (size_t i = 0; i < discovery->n_gpus; i++) {
        const Pb__Device *device = discovery->gpus[i]->device;
        if (discovery->gpus[i]->address != old->address)
            continue;
        if (text_equal(device->instance, old->device->instance))
            return true;
        card_found = true;
        same_mode = same_mode || (device->vendor == PB__VENDOR__VENDOR_AMD && device->profile &&
                                  text_equal(device->profile, old->device->profile));
    }
    return card_found && !same_mode;
}

/* Adds the GPUs that have vanished, as lost. That includes one that has left the PCI bus but is
 * still listed by its driver. */
static void keep_lost_gpus(struct discovery *discovery, const struct discovery *previous)
{
    struct gpu **found = discovery->gpus;
    size_t n_found = discovery->n_gpus;
    discovery->n_gpus = 0;
    for (size_t i = 0; i < n_found; i++) {
        const struct gpu *old = discovery_find(previous, found[i]->address);
        for (size_t k = 0; !old && k < previous->n_ignored; k++)
            if (previous->ignored[k]->address == found[i]->address)
                old = previous->ignored[k];
        if (found[i]->was_on_bus || !old || !old->was_on_bus)
            ARENA_APPEND(discovery->arena, discovery->gpus, discovery->n_gpus, found[i]);
    }

    const struct discovery present = *discovery;
    for (size_t i = 0; i < previous->n_gpus + previous->n_ignored; i++) {
        const struct gpu *old =
            i < previous->n_gpus ? previous->gpus[i] : previous->ignored[i - previous->n_gpus];
        if (is_accounted_for(&present, old))
            continue;
        struct gpu *gpu = ARENA_NEW(discovery->arena, struct gpu);
        *gpu = (struct gpu){.address = old->address,
                            .vendor_id = old->vendor_id,
                            .device_id = old->device_id,
                            .was_on_bus = old->was_on_bus,
                            .condition = PB__REASON__REASON_LOST};
        gpu->device = message_copy(discovery->arena, &old->device->base);
        ARENA_APPEND(discovery->arena, discovery->gpus, discovery->n_gpus, gpu);
    }
}

static int compare_gpus(const void *a, const void *b)
{
    return device_compare((*(struct gpu *const *)a)->device, (*(struct gpu *const *)b)->device);
}

static bool is_ignored(const struct discovery *discovery, const struct gpu *gpu)
{
    struct params_key key = {gpu->device_id != 0, gpu->vendor_id, gpu->vendor_id, gpu->device_id};
    const Pb__DeviceParams *params =
        device_params_find(discovery->options->device_params, discovery->arena, key);
    return params && params->ignore_device;
}

/* Sorts the GPUs, removes divided cards, duplicates and ignored GPUs, and lists the rest in the
 * inventory. */
static void list_devices(struct discovery *discovery)
{
    sort(discovery->gpus, discovery->n_gpus, sizeof(*discovery->gpus), compare_gpus);
    size_t kept = 0;
    struct gpu *last = NULL;
    for (size_t i = 0; i < discovery->n_gpus; i++) {
        struct gpu *gpu = discovery->gpus[i];
        if (gpu->divided || (last && compare_gpus(&gpu, &last) == 0))
            continue;
        last = gpu;
        if (!gpu->condition && !device_driver_can_compute(gpu->device->driver))
            gpu->condition = PB__REASON__REASON_NO_DRIVER;
        gpu->device->has_clock_table = gpu->clocks && !gpu->device->instance;
        if (gpu->device->has_clock_table)
            gpu->device->clock_table =
                clock_table_share(discovery->arena, &discovery->inventory->clock_tables,
                                  &discovery->inventory->n_clock_tables, gpu->clocks);
        if (is_ignored(discovery, gpu)) {
            if (gpu->condition)
                PB_SET(gpu->device, ignored_condition, gpu->condition);
            ARENA_APPEND(discovery->arena, discovery->ignored, discovery->n_ignored, gpu);
            PB_ADD(discovery->arena, discovery->inventory, ignored, gpu->device);
        } else {
            discovery->gpus[kept++] = gpu;
            PB_ADD(discovery->arena, discovery->inventory, devices, gpu->device);
        }
    }
    discovery->n_gpus = kept;
}

static void discover(struct collector *collector)
{
    struct discovery discovery = {.arena = arena_new(),
                                  .root = collector->discovery.root,
                                  .options = collector->discovery.options};
    discovery.inventory = PB_NEW(discovery.arena, inventory);
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->discover)
            backends[i]->discover(collector->states[i], &discovery);
    cpu_topology_discover(&discovery, discovery.options->efficiency_cores);

    keep_lost_gpus(&discovery, &collector->discovery);
    list_devices(&discovery);
    discovery.inventory->default_freq =
        arena_strdup(discovery.arena, discovery.options->default_freq);
    for (size_t i = 0; i < discovery.options->labels.count; i++)
        PB_ADD(discovery.arena, discovery.inventory, labels,
               message_copy(discovery.arena, &discovery.options->labels.items[i]->base));
    const struct device_params *params = discovery.options->device_params;
    for (size_t i = 0; params && i < params->n_warnings && i < MAX_PARAMS_WARNINGS; i++)
        PB_ADD(discovery.arena, discovery.inventory, findings,
               message_copy(discovery.arena, &params->warnings[i]->base));

    arena_free(collector->discovery.arena);
    collector->discovery = discovery;
}

static bool fingerprint_changed(struct collector *collector, const struct sample *sample)
{
    struct strings parts = {0};
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->refresh)
            strings_add(sample->arena, &parts, backends[i]->refresh(collector->states[i], sample));
    const char *fingerprint = strings_join(sample->arena, parts, "\n");
    if (text_equal(fingerprint, collector->fingerprint))
        return false;

    free(collector->fingerprint);
    collector->fingerprint = xstrdup(fingerprint);
    return true;
}

static bool discover_if_due(struct collector *collector, const struct sample *sample)
{
    if (fingerprint_changed(collector, sample))
        collector->settling = SETTLING_SAMPLES;
    if (!collector->settling && collector->samples_left && --collector->samples_left)
        return false;

    sysroot_close_kept_files(collector->discovery.root);
    discover(collector);
    collector->settling -= collector->settling > 0;
    collector->samples_left = collector->discovery.unsettled ? UNSETTLED_SAMPLES : SETTLED_SAMPLES;
    return true;
}

static void take_sample(struct collector *collector, struct sample *sample)
{
    /* Read the clock again, because a discovery or a slow driver may have taken time and rates need
     * to be exact. */
    counters_start_round(collector->counters, clock_now());
    sample->links_due = link_timer_is_due(&collector->link_timer, sample->now);
    sample->counters = collector->counters;
    sample->faults = collector->faults;
    sample->scanner = collector->scanner;
    sysroot_start_round(collector->discovery.root);
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->sample)
            backends[i]->sample(collector->states[i], sample);
    collector->faults->lost_links.forgiven = false;
    processes_describe(collector->users, sample);
    health_update(sample);
    for (size_t i = 0; i < sample->discovery->n_gpus; i++)
        card_omit_normal(sample->arena, sample->discovery->gpus[i]->device, sample->loads[i]);
    sysroot_end_round(collector->discovery.root);

    struct error err;
    if (collector->saves_faults && !faults_save(collector->faults, &err))
        sample_warn(sample, "faults-not-saved", "make the agent's state folder writable",
                    "a restart of the agent would lose what it knows of faults: %s", err.message);
}

bool collector_refresh_checkpoint(struct collector *collector)
{
    const struct discovery *discovery = &collector->discovery;
    bool changed = checkpoint_file_refresh(&collector->kubelet, discovery->root,
                                           discovery->options->kubelet_checkpoint);
    discovery->inventory->checkpoint = collector->kubelet.checkpoint;
    return changed;
}

struct collection collector_collect(struct collector *collector, mono_ns now)
{
    arena_reset(collector->sample_arena);
    const struct discovery *discovery = &collector->discovery;
    struct sample sample = {.arena = collector->sample_arena, .discovery = discovery, .now = now};
    bool rediscovered = !collector->paused && discover_if_due(collector, &sample);

    Pb__Load *load = sample.load = PB_NEW(sample.arena, load);
    for (size_t i = 0; i < discovery->n_gpus; i++) {
        PB_ADD(sample.arena, load, gpus, PB_NEW(sample.arena, gpu_load));
        const struct gpu *gpu = discovery->gpus[i];
        if (collector->paused) {
            load_set_condition(load->gpus[i], PB__REASON__REASON_PAUSED, NULL);
        } else if (gpu->condition) {
            load_set_condition(load->gpus[i], gpu->condition, gpu->cause);
            load->gpus[i]->condition_fix = (char *)gpu->fix;
        }
    }
    sample.loads = load->gpus;
    if (!collector->paused)
        take_sample(collector, &sample);
    activity_update(&collector->activity, &sample);
    rediscovered |= collector_refresh_checkpoint(collector);
    return (struct collection){discovery->inventory, load, rediscovered || sample.inventory_changed,
                               sample.incomplete};
}

struct collection collector_collect_once(struct collector *collector)
{
    for (;;) {
        struct collection collection = collector_collect(collector, clock_now());
        if (!collection.incomplete)
            return collection;
        clock_sleep_until(clock_now() + INCOMPLETE_RETRY);
    }
}

struct collection collector_collect_twice(struct collector *collector)
{
    collector_collect_once(collector);
    clock_sleep_until(clock_now() + collector->discovery.options->interval);
    return collector_collect_once(collector);
}

bool collector_pause(struct collector *collector)
{
    collector->paused = true;
    sysroot_close_kept_files(collector->discovery.root);
    bool released = true;
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->release_driver)
            released = backends[i]->release_driver(collector->states[i]) && released;
    return released;
}

void collector_resume(struct collector *collector, bool after_reset)
{
    AUTO(arena) arena = arena_new();
    if (collector->paused && after_reset)
        faults_clear(collector->faults, arena);
    collector->paused = false;
    collector->samples_left = 0;
}

struct faults *collector_faults(const struct collector *collector)
{
    return collector->faults;
}

void collector_save_faults(struct collector *collector)
{
    collector->saves_faults = true;
}

struct sysroot *collector_sysroot(const struct collector *collector)
{
    return collector->discovery.root;
}

struct extra_files collector_record(const struct collector *collector, struct arena *arena)
{
    struct extra_files files = {0};
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->record)
            backends[i]->record(collector->states[i], arena, &files);
    return files;
}
