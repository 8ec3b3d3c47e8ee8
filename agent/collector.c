#include "collector.h"

#include "backends/backend.h"
#include "base/text.h"
#include "cpu_topology.h"
#include "wire/decode.h"
#include "wire/device.h"

#include <string.h>

/* Each sees what the earlier ones found. */
static const struct backend *const backends[] = {
    &pci_bus_backend,
    &nvidia_proc_backend,
    &amdgpu_backend,
    &pci_names_backend,
};

/* When to discover again, counted in samples. */
enum {
    SETTLING_SAMPLES = 3, /* At each of these after a change: a driver's files appear one by one. */
    UNSETTLED_SAMPLES = 5, /* While a backend waits for something. */
    SETTLED_SAMPLES = 60,  /* For changes that no fingerprint shows, such as a CPU going offline. */
};

struct collector {
    const struct collector_options *options;
    struct sysroot *root;
    void *states[ARRAY_LEN(backends)];
    struct survey survey;
    struct arena *sample_arena;
    char *fingerprint;
    unsigned settling, samples_left;
};

struct collector *collector_open(const struct collector_options *options, struct error *err)
{
    struct sysroot *root = sysroot_open(options->sysroot, err);
    if (!root)
        return NULL;

    struct collector *collector = xcalloc(1, sizeof(*collector));
    collector->options = options;
    collector->root = collector->survey.root = root;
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
    arena_free(collector->survey.arena);
    arena_free(collector->sample_arena);
    sysroot_free(collector->root);
    free(collector->fingerprint);
    free(collector);
}

void collector_configure(struct collector *collector, const struct collector_options *options)
{
    collector->options = options;
    collector->samples_left = 0;
}

/* Whether work can be run through this driver. nouveau has no CUDA; the others only hold a device
 * for a virtual machine. */
static bool runs_work(const char *driver)
{
    static const char *const idle[] = {"vfio-pci", "vfio_pci", "pci-stub", "pciback", "nouveau"};
    for (size_t i = 0; driver && i < ARRAY_LEN(idle); i++)
        if (strstr(driver, idle[i]))
            return false;
    return driver != NULL;
}

static void keep_lost_gpus(struct survey *survey, const struct survey *previous)
{
    const struct survey found = *survey;
    for (size_t i = 0; i < previous->n_gpus; i++) {
        const struct gpu *old = previous->gpus[i];
        if (survey_find(&found, old->address))
            continue;
        struct gpu *gpu = ARENA_NEW(survey->arena, struct gpu);
        *gpu = (struct gpu){.address = old->address, .condition = PB__REASON__REASON_LOST};
        gpu->device = message_copy(survey->arena, &old->device->base);
        ARENA_APPEND(survey->arena, survey->gpus, survey->n_gpus, gpu);
    }
}

static int compare_gpus(const void *a, const void *b)
{
    return device_compare((*(struct gpu *const *)a)->device, (*(struct gpu *const *)b)->device);
}

static void discover(struct collector *collector)
{
    struct survey survey = {.arena = arena_new(), .root = collector->root};
    survey.inventory = PB_NEW(survey.arena, inventory);
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->discover)
            backends[i]->discover(collector->states[i], &survey);
    cpu_topology_discover(&survey, collector->options->efficiency_cores);

    for (size_t i = 0; i < survey.n_gpus; i++)
        if (!runs_work(survey.gpus[i]->device->driver))
            survey.gpus[i]->condition = PB__REASON__REASON_NO_DRIVER;
    keep_lost_gpus(&survey, &collector->survey);
    sort(survey.gpus, survey.n_gpus, sizeof(*survey.gpus), compare_gpus);
    for (size_t i = 0; i < survey.n_gpus; i++)
        PB_ADD(survey.arena, survey.inventory, devices, survey.gpus[i]->device);

    arena_free(collector->survey.arena);
    collector->survey = survey;
}

static bool fingerprint_changed(struct collector *collector, const struct sample *sample)
{
    struct strings parts = {0};
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->fingerprint)
            strings_add(sample->arena, &parts,
                        backends[i]->fingerprint(collector->states[i], sample));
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

    discover(collector);
    collector->settling -= collector->settling > 0;
    collector->samples_left = collector->survey.unsettled ? UNSETTLED_SAMPLES : SETTLED_SAMPLES;
    return true;
}

struct collection collector_collect(struct collector *collector, mono_ns now)
{
    arena_reset(collector->sample_arena);
    const struct survey *survey = &collector->survey;
    struct sample sample = {.arena = collector->sample_arena, .survey = survey, .now = now};
    bool rediscovered = discover_if_due(collector, &sample);

    Pb__Load *load = PB_NEW(sample.arena, load);
    for (size_t i = 0; i < survey->n_gpus; i++) {
        PB_ADD(sample.arena, load, gpus, PB_NEW(sample.arena, gpu_load));
        if (survey->gpus[i]->condition)
            PB_SET(load->gpus[i], condition, survey->gpus[i]->condition);
    }
    sample.loads = load->gpus;
    for (size_t i = 0; i < ARRAY_LEN(backends); i++)
        if (backends[i]->sample)
            backends[i]->sample(collector->states[i], &sample);
    return (struct collection){survey->inventory, load, rediscovered};
}
