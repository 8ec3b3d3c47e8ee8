#include "backends/nvml/helper.h"

#include "agent_ipc/packet.h"
#include "backends/nvml/xid_events.h"
#include "base/text.h"
#include "gres_pb/clocks.h"
#include "wire/card.h"
#include "wire/load.h"

#include <dlfcn.h>
#include <errno.h>
#include <gpuroll_local.pb-c.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROUNDS_PER_SURVEY 30 /* A survey takes about a hundred calls for each GPU. */
#define WARNING PB__SEVERITY__SEVERITY_WARNING

struct helper {
    struct nvml nvml;
    struct arena *arena;
    /* Set if NVML failed to start for a reason that would stop CUDA too. */
    const char *start_failure;
    const char *library_path;
    ino_t library_inode;
    struct xid_events *events;
    struct nvml_card cards[NVML_MAX_CARDS]; /* By NVML's index. */
};

static ino_t inode_of(const char *path)
{
    struct stat status;
    return path && stat(path, &status) == 0 ? status.st_ino : 0;
}

/* Remembers the library's inode, to notice a driver upgrade. This process would go on working with
 * the old library while new programs fail. */
static void note_library_file(struct helper *helper)
{
    void *function;
    memcpy(&function, &helper->nvml.Init_v2, sizeof(function));
    Dl_info info;
    helper->library_path = dladdr(function, &info) ? info.dli_fname : NULL;
    helper->library_inode = inode_of(helper->library_path);
}

/* Loads and initialises NVML. Returns NULL on success, and otherwise a finding that says why. */
static Pb__Finding *start(struct helper *helper, struct arena *arena, const char *library)
{
    struct error err;
    Pb__Finding *finding;
    if (!nvml_load(library, &helper->nvml, &err)) {
        finding = finding_new(arena, WARNING, "nvml-missing",
                              "NVML cannot be loaded, so NVIDIA load and memory are unknown: %s",
                              err.message);
        finding->fix = "install the driver's libnvidia-ml.so.1, or name it with --nvml";
        return finding;
    }

    note_library_file(helper);
    int status = helper->nvml.Init_v2();
    if (status == NVML_OK) {
        helper->events = xid_events_open(&helper->nvml);
        return NULL;
    }

    if (status == NVML_MISMATCH) {
        helper->start_failure = "NVIDIA's library and kernel module are of different versions";
        finding = finding_new(arena, PB__SEVERITY__SEVERITY_ERROR, "nvml-mismatch",
                              "NVIDIA driver/library mismatch: new CUDA programs will fail");
        finding->fix = "reboot, or reload the kernel module, to finish the driver's upgrade";
        return finding;
    }
    bool denied = status == NVML_NO_PERMISSION;
    if (!denied)
        helper->start_failure = arena_printf(arena, "NVML does not start (error %d)", status);
    finding = finding_new(arena, WARNING, "nvml-failed",
                          "NVML does not start (error %d), so NVIDIA load and memory are unknown",
                          status);
    finding->fix =
        denied || status == NVML_BLOCKED   ? "run the agent as root, with access to /dev/nvidia*"
        : status == NVML_DRIVER_NOT_LOADED ? "load the nvidia kernel module"
                                           : "see what nvidia-smi and the kernel log say";
    return finding;
}

static void add_device(struct arena *arena, Pb__NvmlAnswer *answer, Pb__Device *device,
                       Pb__GpuLoad *load)
{
    PB_ADD(arena, answer, devices, device);
    PB_ADD(arena, answer, loads, load);
}

static bool shares_gpu_instance(const struct nvml_slice *slices, size_t count,
                                const struct nvml_slice *slice)
{
    for (const struct nvml_slice *other = slices; other < slices + count; other++)
        if (other != slice && other->gpu_instance == slice->gpu_instance)
            return true;
    return false;
}

static void read_card(struct nvml_reading *reading, Pb__NvmlAnswer *answer)
{
    struct arena *arena = reading->arena;
    struct nvml_card *card = reading->card;
    Pb__GpuLoad *whole = PB_NEW(arena, gpu_load);
    reading->links_due = link_timer_is_due(&card->link_timer, reading->now);
    reading->survey_due = !card->rounds_until_survey--;
    if (reading->survey_due)
        card->rounds_until_survey = ROUNDS_PER_SURVEY - 1;
    nvml_read_sensors(reading, whole);
    nvml_read_settings(reading, whole);
    nvml_read_health(reading, whole);

    struct nvml_slice *slices = NULL;
    size_t n_slices = 0;
    bool divided = nvml_read_slices(reading, &slices, &n_slices);
    if (divided)
        nvml_forget_links(card);
    /* Slices do not report the limit in their loads. */
    card->device->card->has_power_limit_watts = divided && whole->has_power_limit_watts;
    card->device->card->power_limit_watts = divided ? whole->power_limit_watts : 0;
    for (const struct nvml_slice *slice = slices; slice < slices + n_slices; slice++) {
        Pb__GpuLoad *load = load_of_slice(arena, whole);
        card_share_with_slice(whole, load);
        nvml_read_memory(reading, slice->handle, slice->device, load);
        /* Activity is measured for a whole GPU instance, so it does not apply to one of several
         * compute instances in it. */
        if (!shares_gpu_instance(slices, n_slices, slice))
            nvml_read_activity(reading, slice->gpu_instance, load);
        nvml_read_processes(reading, slice, load);
        add_device(arena, answer, slice->device, load);
    }
    if (n_slices)
        return;

    if (divided) {
        load_set_condition(whole, PB__REASON__REASON_UNCONFIGURED,
                           "MIG is on, but no instance can be seen");
    } else {
        nvml_read_links(reading, whole);
        nvml_read_engines(reading, whole);
        nvml_read_activity(reading, NVML_NO_INSTANCE, whole);
        nvml_read_processes(reading, NULL, whole);
    }
    Pb__Device *device = arena_copy(arena, card->device, sizeof(*card->device));
    nvml_read_memory(reading, card->handle, device, whole);
    add_device(arena, answer, device, whole);
}

static bool open_card(struct helper *helper, struct nvml_reading *reading, uint32_t index)
{
    struct nvml_card *card = reading->card;
    struct nvml_device *handle = NULL;
    int status = helper->nvml.DeviceGetHandleByIndex_v2(index, &handle);
    if (!nvml_note_status(reading, "DeviceGetHandleByIndex", status)) {
        reading->lost = status != NVML_NO_PERMISSION && status != NVML_BLOCKED;
        return false;
    }
    if (!card->device || card->handle != handle) {
        card->handle = handle;
        card->rounds_until_survey = card->link_timer.rounds_left = 0;
        pb__readings__init(&card->readings);
        card->watched = false;
        card->device = nvml_read_identity(reading, index);
        card->clocks = card->device ? nvml_read_clock_table(reading) : NULL;
    }
    if (card->device && !card->watched)
        card->watched = xid_events_watch(helper->events, reading, index);
    return card->device != NULL;
}

/* GPUs are identified by PCI address, which a GPU that is built into the board lacks. */
static void report_left_out(const struct nvml_reading *reading, uint32_t index,
                            Pb__NvmlAnswer *answer)
{
    Pb__Finding *finding =
        finding_new(reading->arena, WARNING, "gpu-left-out",
                    "NVML's GPU %u is left out, because NVML gives no PCI address for it", index);
    finding->fix = "gpuroll lists only GPUs on a PCI bus, and not those of a Jetson";
    PB_ADD(reading->arena, answer, findings, finding);
}

static void add_card(struct helper *helper, struct nvml_reading *reading, uint32_t index,
                     Pb__NvmlAnswer *answer)
{
    struct arena *arena = reading->arena;
    struct nvml_card *card = reading->card;
    Pb__NvmlAnswer *found = PB_NEW(arena, nvml_answer);
    if (open_card(helper, reading, index))
        read_card(reading, found);
    if (reading->lost || (reading->reset_required && !found->n_devices)) {
        PB_SET(answer, unreachable, answer->unreachable + 1);
        return;
    }
    if (card->handle && !card->device)
        report_left_out(reading, index, answer);

    const char *failure = nvml_finish_reading(reading);
    for (size_t i = 0; i < found->n_devices; i++) {
        if (failure)
            load_set_condition(found->loads[i], PB__REASON__REASON_UNREADABLE, failure);
        if (reading->reset_required)
            PB_SET(found->loads[i]->health, reset_required, true);
        found->loads[i]->has_faults_total = card->watched;
        if (card->clocks)
            PB_SET(found->devices[i], clock_table,
                   clock_table_share(arena, &answer->clock_tables, &answer->n_clock_tables,
                                     card->clocks));
        add_device(arena, answer, found->devices[i], found->loads[i]);
    }
}

static bool is_wanted(const Pb__NvmlRequest *request, uint32_t index)
{
    for (size_t i = 0; i < request->n_skip; i++)
        if (request->skip[i] == index)
            return false;
    return !request->has_only || request->only == index;
}

static mono_ns show_progress(int64_t card)
{
    struct nvml_progress progress = {card, clock_now()};
    if (pwrite(NVML_PROGRESS_FD, &progress, sizeof(progress), 0) < 0)
        errno = 0; /* The agent then blames the whole driver for a hang. */
    return progress.since;
}

static void read_all(struct helper *helper, struct arena *arena, const Pb__NvmlRequest *request,
                     Pb__NvmlAnswer *answer)
{
    xid_events_send(helper->events);
    uint32_t count = 0;
    if (helper->nvml.DeviceGetCount_v2(&count) != NVML_OK) {
        PB_SET(answer, unreachable, 1);
        return;
    }

    struct strings denied = {0};
    for (uint32_t index = 0; index < count && index < NVML_MAX_CARDS; index++) {
        if (!is_wanted(request, index))
            continue;
        struct nvml_reading reading = {.nvml = &helper->nvml,
                                       .arena = arena,
                                       .card_arena = helper->arena,
                                       .card = &helper->cards[index],
                                       .now = show_progress(index),
                                       .denied = &denied};
        add_card(helper, &reading, index, answer);
    }
    show_progress(NVML_NO_CARD);
    xid_events_send(helper->events);

    if (denied.count) {
        Pb__Finding *finding = finding_new(arena, WARNING, "nvml-no-permission",
                                           "NVML refuses these for lack of privilege: %s",
                                           strings_join(arena, denied, ", "));
        finding->fix =
            "run the agent as root; MIG also needs CAP_SYS_ADMIN or the monitor capability";
        PB_ADD(arena, answer, findings, finding);
    }
}

static void stop(struct helper *helper)
{
    const struct nvml *nvml = &helper->nvml;
    for (struct nvml_card *card = helper->cards; card < helper->cards + NVML_MAX_CARDS; card++) {
        for (size_t i = 0; i < card->n_tracks && nvml->GpmSampleFree; i++) {
            if (card->tracks[i].earlier)
                nvml->GpmSampleFree(card->tracks[i].earlier);
            if (card->tracks[i].later)
                nvml->GpmSampleFree(card->tracks[i].later);
        }
        arena_free(card->links_arena);
    }
    xid_events_close(helper->events);
    if (nvml->Shutdown)
        nvml->Shutdown();
}

int nvml_helper_main(const char *library)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "gpuroll-nvml");
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SEND_XIDS_SIGNAL);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    AUTO(arena) card_arena = arena_new();
    AUTO(arena) arena = arena_new();
    struct helper helper = {.arena = card_arena};
    Pb__Finding *failure = start(&helper, card_arena, library);

    while (packet_wait(STDIN_FILENO, clock_now() + 7 * DAY)) {
        arena_reset(arena);
        const Pb__NvmlRequest *request =
            packet_receive(STDIN_FILENO, arena, &pb__nvml_request__descriptor);
        if (!request)
            break;
        Pb__NvmlAnswer *answer = PB_NEW(arena, nvml_answer);
        PB_SET(answer, loaded, !failure);
        answer->start_failure = (char *)helper.start_failure;
        answer->skipped = request->skip;
        answer->n_skipped = request->n_skip;
        if (inode_of(helper.library_path) != helper.library_inode)
            PB_SET(answer, outdated, true);
        if (failure)
            PB_ADD(arena, answer, findings, failure);
        else
            read_all(&helper, arena, request, answer);
        if (!packet_send(STDIN_FILENO, &answer->base))
            break;
    }
    if (!failure)
        stop(&helper);
    return EXIT_DONE;
}
