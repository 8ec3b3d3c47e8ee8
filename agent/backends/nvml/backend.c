/* Joins what the NVML helper reads to the GPUs that PCI and procfs gave, by address. */
#include "backends/backend.h"

#include "backends/nvidia_files.h"
#include "backends/nvml/supervisor.h"
#include "base/text.h"
#include "wire/decode.h"
#include "wire/device.h"
#include "wire/load.h"
#include "wire/report.h"

#include <string.h>

#define RECORDING "nvml-answer.pb" /* At the root of a capture. */

/* NVML finds a new or returned GPU only when it starts, so it is restarted after this many rounds
 * with a GPU missing. */
#define FIRST_RESTART_ROUNDS 30

/* The daemon holds its first report back for this long while NVML starts. */
#define DAEMON_START_TIMEOUT (3 * SECOND)
#define COMMAND_START_TIMEOUT (10 * SECOND)

struct state {
    struct nvml_supervisor *supervisor;
    struct nvml_poll_result result; /* The result of this round's poll. */
    bool wanted;                    /* The node may have an NVIDIA GPU. */
    mono_ns wanted_since;           /* When `wanted` was first true, or 0. */
    bool was_released;
    bool replayed; /* The answer comes from a capture. */

    struct arena *arena;    /* Holds the next three fields. */
    Pb__NvmlAnswer *answer; /* The latest, or NULL. */
    Pb__Inventory *known;   /* The latest description of every device that NVML has ever listed. */
    const char *fingerprint;
    mono_ns answered_at;

    uint64_t rounds_short, restart_rounds; /* Rounds in a row with a GPU missing, and the limit. */
};

static void *open_state(void)
{
    struct state *state = xcalloc(1, sizeof(*state));
    state->supervisor = nvml_supervisor_new();
    state->arena = arena_new();
    state->known = PB_NEW(state->arena, inventory);
    state->fingerprint = "";
    state->restart_rounds = FIRST_RESTART_ROUNDS;
    return state;
}

static void close_state(void *context)
{
    struct state *state = context;
    nvml_supervisor_free(state->supervisor);
    arena_free(state->arena);
    free(state);
}

static bool lists_card(Pb__Device *const *devices, size_t count, const char *pci)
{
    for (size_t i = 0; i < count; i++)
        if (text_equal(devices[i]->pci, pci))
            return true;
    return false;
}

/* Validates an answer, so that a library that corrupts the helper's memory cannot get the node's
 * reports rejected. */
static bool is_sound(const Pb__NvmlAnswer *answer)
{
    struct error err;
    pci_address address;
    bool sound = answer->n_devices == answer->n_loads;
    for (size_t i = 0; sound && i < answer->n_devices; i++)
        sound = pci_parse(answer->devices[i]->pci, &address) &&
                report_check_gpu_load(answer->loads[i], &err);
    return sound;
}

static void remember(struct state *state, const Pb__NvmlAnswer *fresh, mono_ns asked_at)
{
    struct arena *arena = arena_new();
    Pb__NvmlAnswer *answer = message_copy(arena, &fresh->base);
    Pb__Inventory *known = PB_NEW(arena, inventory);
    for (size_t i = 0; i < answer->n_devices; i++)
        PB_ADD(arena, known, devices, answer->devices[i]);
    for (size_t i = 0; i < state->known->n_devices; i++) {
        const Pb__Device *old = state->known->devices[i];
        if (!lists_card(answer->devices, answer->n_devices, old->pci))
            PB_ADD(arena, known, devices, message_copy(arena, &old->base));
    }

    arena_free(state->arena);
    state->arena = arena;
    state->answer = answer;
    state->known = known;
    state->answered_at = asked_at;
    state->fingerprint = message_digest(arena, &known->base);
}

static Pb__NvmlAnswer *read_recording(const struct sample *sample)
{
    struct error err;
    struct bytes bytes;
    bytes.data = (const uint8_t *)dir_read(sample_dir(sample, ""), RECORDING, &bytes.size);
    return bytes.data ? message_decode(sample->arena, &pb__nvml_answer__descriptor, bytes,
                                       &report_limits, &err)
                      : NULL;
}

static const char *refresh(void *context, const struct sample *sample)
{
    struct state *state = context;
    const struct collector_options *options = sample->discovery->options;
    struct nvml_helper_options helper_options = {options_nvml_library(options), options->interval,
                                                 options->interval *
                                                     (mono_ns)options->hung_intervals};

    struct nvml_poll_result result = {0};
    if (!helper_options.library && !state->answer)
        state->replayed = (result.answer = read_recording(sample)) != NULL;
    else if (helper_options.library && state->wanted)
        result =
            nvml_supervisor_poll(state->supervisor, &helper_options, sample->arena, sample->now);

    if (result.answer && is_sound(result.answer))
        remember(state, result.answer, result.asked_at);
    state->result = result;
    return state->fingerprint;
}

static bool is_ours(const struct gpu *gpu)
{
    return text_equal(gpu->device->driver, "nvidia") &&
           gpu->condition != PB__REASON__REASON_DISABLED;
}

static void take_text(char **into, char *text)
{
    *into = text ? text : *into;
}

static void join_device(struct discovery *discovery, struct gpu *gpu, const Pb__Device *original)
{
    const Pb__Device *from = message_copy(discovery->arena, &original->base);
    Pb__Device *device = gpu->device;
    if (from->instance)
        device->uuid = NULL; /* A slice must not inherit its card's UUID. */
    /* One driver release gave junk for the name, where procfs had it right. */
    if (!device->model || (from->model && !strchr(from->model, '?')))
        device->model = from->model;
    take_text(&device->uuid, from->uuid);
    take_text(&device->pci_id, from->pci_id);
    take_text(&device->driver_version, from->driver_version);
    device->profile = from->profile;
    device->serial = from->serial;
    device->firmware = from->firmware;
    device->compute_capability = from->compute_capability;
    device->card = from->card;
    device->links = from->links;
    device->n_links = from->n_links;
    PB_COPY(device, from, vendor_index);
    PB_COPY(device, from, memory_bytes);
    PB_COPY(device, from, memory_is_numa);

    if (from->has_minor && !device->has_minor)
        nvidia_set_minor(discovery->arena, device, from->minor);
    if (from->instance)
        nvidia_add_mig_files(discovery, device);
}

static void discover(void *context, struct discovery *discovery)
{
    struct state *state = context;
    for (size_t i = 0; i < state->known->n_devices; i++) {
        const Pb__Device *device = state->known->devices[i];
        pci_address address = 0;
        bool listed = state->answer &&
                      lists_card(state->answer->devices, state->answer->n_devices, device->pci);
        /* Skip a GPU that neither NVML nor the bus has any more. The collector keeps it as lost. */
        if (!pci_parse(device->pci, &address) || (!listed && !discovery_find(discovery, address)))
            continue;

        struct gpu *gpu = discovery_gpu(discovery, address);
        discovery_set_gpu_ids(discovery, gpu, PCI_VENDOR_NVIDIA, 0);
        if (!gpu->device->driver && (listed || !gpu->path))
            gpu->device->driver = "nvidia";
        if (listed && device->has_clock_table &&
            device->clock_table < state->answer->n_clock_tables)
            gpu->clocks = message_copy(discovery->arena,
                                       &state->answer->clock_tables[device->clock_table]->base);
        if (is_ours(gpu))
            join_device(discovery,
                        device->instance ? discovery_slice(discovery, gpu, device->instance) : gpu,
                        device);
    }

    /* A Jetson's GPU is not on a PCI bus. Start NVML anyway, to warn that it is left out. */
    struct dir dev = dir_unrecorded(discovery_dir(discovery, "/dev"));
    /* A list of places to look does not say that this node has the library. */
    bool named = discovery->options->nvml && !strchr(discovery->options->nvml, ':');
    state->wanted = named || dir_has(dev, "nvgpu") || dir_has(dev, "nvhost-gpu");
    for (size_t i = 0; i < discovery->n_gpus; i++)
        state->wanted = state->wanted || is_ours(discovery->gpus[i]);
    state->wanted = state->wanted && options_nvml_library(discovery->options);
}

static const Pb__GpuLoad *find_load(const Pb__NvmlAnswer *answer, const Pb__Device *device)
{
    for (size_t i = 0; i < answer->n_devices; i++)
        if (device_compare(answer->devices[i], device) == 0)
            return answer->loads[i];
    return NULL;
}

/* A card that was stuck from the start has no known index, so it may be any that was skipped. */
static bool was_skipped(const Pb__NvmlAnswer *answer, const Pb__Device *device)
{
    for (size_t i = 0; i < answer->n_skipped; i++)
        if (!device->has_vendor_index || answer->skipped[i] == device->vendor_index)
            return true;
    return false;
}

/* Decides why NVML does not list a GPU. It counts as lost only with further evidence, because a
 * container or a device cgroup hides GPUs in the same way. */
static void explain_absence(const struct state *state, struct sample *sample, size_t index)
{
    const Pb__Device *device = sample->discovery->gpus[index]->device;
    bool seen_before = lists_card(state->known->devices, state->known->n_devices, device->pci);
    if (was_skipped(state->answer, device))
        load_set_condition(sample->loads[index], PB__REASON__REASON_HUNG,
                           "an NVML call has not returned");
    else if (seen_before || state->answer->unreachable || (device->has_minor && !device->uuid))
        load_set_condition(sample->loads[index], PB__REASON__REASON_LOST, NULL);
    else
        sample_warn(sample, "nvml-unlisted", "let the agent use every /dev/nvidia* file",
                    "NVML does not list GPU %s, so its load is unknown", device->pci);
}

static void do_without_nvml(const struct state *state, struct sample *sample, size_t index)
{
    const Pb__Device *device = sample->discovery->gpus[index]->device;
    const Pb__NvmlAnswer *answer = state->answer;
    if (answer && answer->start_failure && answer->n_findings)
        load_set_unusable(sample->loads[index], answer->start_failure, answer->findings[0]->fix);
    else if (lists_card(state->known->devices, state->known->n_devices, device->pci))
        load_set_condition(sample->loads[index], PB__REASON__REASON_HUNG,
                           "NVML worked earlier and no longer starts");
    if (nvidia_has_mig_instances(sample_dir(sample, ""), device))
        load_set_condition(sample->loads[index], PB__REASON__REASON_UNCONFIGURED,
                           "it has MIG instances, which only NVML can list");
}

/* Returns false if NVML is running but lacks the GPU, in which case a restart of NVML may help. */
static bool sample_gpu(const struct state *state, struct sample *sample, size_t index)
{
    Pb__GpuLoad *load = sample->loads[index];
    const Pb__Device *device = sample->discovery->gpus[index]->device;
    const char *trouble = nvml_supervisor_failure(state->supervisor);
    if (!trouble && device->has_vendor_index)
        trouble = nvml_supervisor_card_failure(state->supervisor, device->vendor_index);
    if (trouble) {
        load_set_condition(load, PB__REASON__REASON_HUNG, trouble);
        return true;
    }
    if (nvml_supervisor_state(state->supervisor) == DRIVER_STARTING && !state->replayed) {
        if (sample->discovery->options->one_shot)
            load_set_condition(load, PB__REASON__REASON_HUNG, "NVML has not started within 10 s");
        else if (state->was_released)
            load_set_condition(load, PB__REASON__REASON_PAUSED, "NVML is starting again");
        else
            load_set_condition(load, PB__REASON__REASON_STARTING, "NVML is starting");
        return true;
    }
    if (!state->answer || !state->answer->loaded) {
        do_without_nvml(state, sample, index);
        return true;
    }
    const Pb__GpuLoad *found = find_load(state->answer, device);
    if (!found) {
        explain_absence(state, sample, index);
        return was_skipped(state->answer, device);
    }

    *load = *(Pb__GpuLoad *)message_copy(sample->arena, &found->base);
    if (sample->now > state->answered_at && !state->replayed)
        PB_SET(load, age_ms, (uint64_t)((sample->now - state->answered_at) / MILLISECOND));

    return true;
}

static void sample_gpus(void *context, struct sample *sample)
{
    struct state *state = context;
    if (!state->wanted && !state->replayed)
        return;
    enum driver_state driver = nvml_supervisor_state(state->supervisor);
    sample->xids = state->result.events;
    sample->n_xids = state->result.n_events;
    state->wanted_since = state->wanted_since ? state->wanted_since : sample->now;
    mono_ns timeout =
        sample->discovery->options->one_shot ? COMMAND_START_TIMEOUT : DAEMON_START_TIMEOUT;
    if (driver == DRIVER_STARTING && !state->replayed && !state->was_released &&
        sample->now - state->wanted_since < timeout) {
        sample->incomplete = true;
        return;
    }

    bool all_found = true;
    for (size_t i = 0; i < sample->discovery->n_gpus; i++) {
        const struct gpu *gpu = sample->discovery->gpus[i];
        if (is_ours(gpu) && !gpu->condition)
            all_found = sample_gpu(state, sample, i) && all_found;
    }
    for (size_t i = 0; state->answer && (driver == DRIVER_ANSWERING || state->replayed) &&
                       i < state->answer->n_findings;
         i++)
        PB_ADD(sample->arena, sample->load, findings, state->answer->findings[i]);

    state->rounds_short = all_found ? 0 : state->rounds_short + 1;
    if (state->rounds_short >= state->restart_rounds) {
        nvml_supervisor_restart(state->supervisor);
        state->restart_rounds *= 2;
    }
}

static bool release_driver(void *context)
{
    struct state *state = context;
    state->was_released = true;
    state->restart_rounds = FIRST_RESTART_ROUNDS;
    return nvml_supervisor_release_driver(state->supervisor);
}

static void record(void *context, struct arena *arena, struct extra_files *files)
{
    const struct state *state = context;
    if (state->answer)
        ARENA_APPEND(arena, files->items, files->count,
                     (struct extra_file){RECORDING, message_pack(arena, &state->answer->base)});
}

const struct backend nvml_backend = {.open = open_state,
                                     .close = close_state,
                                     .refresh = refresh,
                                     .discover = discover,
                                     .sample = sample_gpus,
                                     .release_driver = release_driver,
                                     .record = record};
