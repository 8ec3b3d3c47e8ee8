/* Joins what the NVML helper reads to the GPUs that PCI and procfs gave, by address. */
#include "backends/backend.h"

#include "backends/nvidia_files.h"
#include "backends/nvml/supervisor.h"
#include "backends/nvml/xids.h"
#include "base/text.h"
#include "wire/decode.h"
#include "wire/device.h"
#include "wire/report.h"

#include <string.h>

#define RECORDING "nvml-answer.pb" /* At the root of a capture. */

/* NVML finds a GPU that has come, or come back, only when it starts. */
#define FIRST_RESTART_ROUNDS 30

struct state {
    struct supervisor *supervisor;
    struct xid_log *xids;
    bool wanted; /* There is a GPU to ask about. */
    bool
        was_let_go; /* So the node is in the view already, and must stay there while NVML starts. */
    bool replayed;  /* The answer comes from a capture. */

    struct arena *arena;    /* Of the three below. */
    Pb__NvmlAnswer *answer; /* The latest, or NULL. */
    Pb__Inventory *known;   /* Every device that NVML has given, as it last did. */
    const char *fingerprint;
    mono_ns answered_at;

    uint64_t rounds_short, restart_rounds; /* Rounds in a row with a GPU missing, and the limit. */
};

static void *open_state(void)
{
    struct state *state = xcalloc(1, sizeof(*state));
    state->supervisor = supervisor_new();
    state->xids = xid_log_new();
    state->arena = arena_new();
    state->known = PB_NEW(state->arena, inventory);
    state->fingerprint = "";
    state->restart_rounds = FIRST_RESTART_ROUNDS;
    return state;
}

static void close_state(void *context)
{
    struct state *state = context;
    supervisor_free(state->supervisor);
    xid_log_free(state->xids);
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

/* A library that scribbles on the helper's memory must not get the node's reports rejected. */
static bool is_sound(const Pb__NvmlAnswer *answer)
{
    struct error err;
    pci_address address;
    bool sound = answer->n_devices == answer->n_loads;
    for (size_t i = 0; sound && i < answer->n_devices; i++)
        sound =
            pci_parse(answer->devices[i]->pci, &address) && gpu_load_check(answer->loads[i], &err);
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
    state->fingerprint = bytes_digest(arena, message_pack(arena, &known->base));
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
    const struct collector_options *options = sample->survey->options;
    struct helper_rules rules = {options_nvml_library(options), options->interval,
                                 options->interval * (mono_ns)options->hung_intervals,
                                 options->start_deadline};

    struct news news = {0};
    if (!rules.library && !state->answer)
        state->replayed = (news.answer = read_recording(sample)) != NULL;
    else if (rules.library && state->wanted)
        news = supervisor_poll(state->supervisor, &rules, sample->arena, sample->now);

    if (news.answer && is_sound(news.answer))
        remember(state, news.answer, news.asked_at);
    for (size_t i = 0; i < news.n_events; i++)
        xid_log_add(state->xids, news.events[i], sample->now);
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

static void join_device(struct survey *survey, struct gpu *gpu, const Pb__Device *original)
{
    const Pb__Device *from = message_copy(survey->arena, &original->base);
    Pb__Device *device = gpu->device;
    if (from->instance)
        device->uuid = NULL; /* The card's is not the slice's. */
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
    device->links = from->links;
    device->n_links = from->n_links;
    PB_COPY(device, from, vendor_index);
    PB_COPY(device, from, memory_bytes);

    if (from->has_minor && !device->has_minor)
        nvidia_set_minor(survey->arena, device, from->minor);
    if (from->instance)
        nvidia_add_mig_files(survey, device);
}

static void discover(void *context, struct survey *survey)
{
    struct state *state = context;
    for (size_t i = 0; i < state->known->n_devices; i++) {
        const Pb__Device *device = state->known->devices[i];
        pci_address address = 0;
        bool listed = state->answer &&
                      lists_card(state->answer->devices, state->answer->n_devices, device->pci);
        /* A GPU that neither NVML nor the bus has any more is kept as lost by the collector. */
        if (!pci_parse(device->pci, &address) || (!listed && !survey_find(survey, address)))
            continue;

        struct gpu *gpu = survey_gpu(survey, address);
        gpu_set_ids(survey, gpu, PCI_VENDOR_NVIDIA, 0);
        if (!gpu->device->driver && (listed || !gpu->path))
            gpu->device->driver = "nvidia";
        if (listed && device->has_clock_table &&
            device->clock_table < state->answer->n_clock_tables)
            gpu->clocks = message_copy(survey->arena,
                                       &state->answer->clock_tables[device->clock_table]->base);
        if (is_ours(gpu))
            join_device(survey,
                        device->instance ? survey_slice(survey, gpu, device->instance) : gpu,
                        device);
    }

    state->wanted = survey->options->nvml != NULL;
    for (size_t i = 0; i < survey->n_gpus; i++)
        state->wanted = state->wanted || is_ours(survey->gpus[i]);
    state->wanted = state->wanted && options_nvml_library(survey->options);
}

static const Pb__GpuLoad *find_load(const Pb__NvmlAnswer *answer, const Pb__Device *device)
{
    for (size_t i = 0; i < answer->n_devices; i++)
        if (device_compare(answer->devices[i], device) == 0)
            return answer->loads[i];
    return NULL;
}

/* A GPU that NVML does not give is lost, unless all that says so is its absence: a container or a
 * device cgroup hides GPUs in the same way. */
static void explain_absence(const struct state *state, struct sample *sample, size_t index)
{
    const Pb__Device *device = sample->survey->gpus[index]->device;
    bool seen_before = lists_card(state->known->devices, state->known->n_devices, device->pci);
    if (seen_before || state->answer->unreachable || (device->has_minor && !device->uuid))
        load_set_condition(sample->loads[index], PB__REASON__REASON_LOST, NULL);
    else
        sample_warn(sample, "nvml-unlisted", "let the agent use every /dev/nvidia* file",
                    "NVML does not list GPU %s, so its load is unknown", device->pci);
}

static void do_without_nvml(const struct state *state, struct sample *sample, size_t index)
{
    const Pb__Device *device = sample->survey->gpus[index]->device;
    if (lists_card(state->known->devices, state->known->n_devices, device->pci))
        load_set_condition(sample->loads[index], PB__REASON__REASON_HUNG,
                           "NVML worked earlier and no longer starts");
    else if (nvidia_has_mig_instances(sample_dir(sample, ""), device))
        load_set_condition(sample->loads[index], PB__REASON__REASON_UNCONFIGURED,
                           "it has MIG instances, which only NVML can list");
}

/* False if NVML runs and lacks the GPU. */
static bool sample_gpu(const struct state *state, struct sample *sample, size_t index)
{
    Pb__GpuLoad *load = sample->loads[index];
    if (supervisor_state(state->supervisor) == DRIVER_HUNG) {
        load_set_condition(load, PB__REASON__REASON_HUNG, supervisor_trouble(state->supervisor));
        return true;
    }
    if (supervisor_state(state->supervisor) == DRIVER_STARTING && !state->replayed) {
        load_set_condition(load, PB__REASON__REASON_PAUSED, "NVML is starting again");
        return true;
    }
    if (!state->answer || !state->answer->loaded) {
        do_without_nvml(state, sample, index);
        return true;
    }
    const Pb__GpuLoad *found = find_load(state->answer, sample->survey->gpus[index]->device);
    if (!found) {
        explain_absence(state, sample, index);
        return false;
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
    enum driver_state driver = supervisor_state(state->supervisor);
    if (driver == DRIVER_STARTING && !state->replayed && !state->was_let_go) {
        sample->incomplete = true;
        return;
    }

    bool all_found = true;
    for (size_t i = 0; i < sample->survey->n_gpus; i++) {
        const struct gpu *gpu = sample->survey->gpus[i];
        if (is_ours(gpu) && !gpu->condition)
            all_found = sample_gpu(state, sample, i) && all_found;
        xid_log_report(state->xids, sample->arena, gpu->device, sample->now, sample->loads[i]);
    }
    for (size_t i = 0; state->answer && (driver == DRIVER_ANSWERING || state->replayed) &&
                       i < state->answer->n_findings;
         i++)
        PB_ADD(sample->arena, sample->load, findings, state->answer->findings[i]);

    state->rounds_short = all_found ? 0 : state->rounds_short + 1;
    if (state->rounds_short >= state->restart_rounds) {
        supervisor_stop(state->supervisor, false);
        state->restart_rounds *= 2;
    }
}

static bool let_go(void *context)
{
    struct state *state = context;
    state->was_let_go = true;
    xid_log_forgive(state->xids);
    state->restart_rounds = FIRST_RESTART_ROUNDS;
    return supervisor_stop(state->supervisor, true);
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
                                     .let_go = let_go,
                                     .record = record};
