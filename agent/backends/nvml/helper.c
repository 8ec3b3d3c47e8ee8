#include "backends/nvml/helper.h"

#include "backends/nvml/reader.h"
#include "local/packet.h"
#include "site/clocks.h"
#include "wire/device.h"

#include <errno.h>
#include <gpuroll_local.pb-c.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_CARDS = 128,
    MAX_EVENTS = 256, /* In one answer. */
};

#define WARNING PB__SEVERITY__SEVERITY_WARNING

struct helper {
    struct nvml nvml;
    struct arena *lasting;
    struct nvml_event_set *events;
    struct card cards[MAX_CARDS]; /* By NVML's index. */
};

void reading_note_failure(struct reading *reading, const char *name, int status)
{
    reading->lost = reading->lost || status == NVML_GPU_LOST;
    reading->broke = reading->broke || (nvml_broke(status) && status != NVML_RESET_REQUIRED);
    reading->reset_required = reading->reset_required || status == NVML_RESET_REQUIRED;
    if ((status == NVML_NO_PERMISSION || status == NVML_BLOCKED) &&
        !strings_contain(*reading->denied, name))
        strings_add(reading->arena, reading->denied, name);
}

/* NULL if the library is ready. */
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

    int status = helper->nvml.Init_v2();
    if (status == NVML_OK) {
        if (NVML_CALL(&helper->nvml, EventSetCreate, &helper->events) != NVML_OK)
            helper->events = NULL;
        return NULL;
    }
    if (status == NVML_MISMATCH) {
        finding = finding_new(
            arena, PB__SEVERITY__SEVERITY_ERROR, "nvml-mismatch",
            "NVIDIA driver/library mismatch: load is unknown, and new CUDA programs are likely to fail");
        finding->fix = "reboot, or reload the kernel module, to finish the driver's upgrade";
        return finding;
    }
    bool denied = status == NVML_NO_PERMISSION || status == NVML_BLOCKED;
    finding = finding_new(arena, WARNING, "nvml-failed",
                          "NVML does not start (error %d), so NVIDIA load and memory are unknown",
                          status);
    finding->fix = denied ? "run the agent as root, with access to /dev/nvidia*"
                   : status == NVML_DRIVER_NOT_LOADED
                       ? "load the nvidia kernel module"
                       : "see what nvidia-smi and the kernel log say";
    return finding;
}

static void add_device(struct arena *arena, Pb__NvmlAnswer *answer, Pb__Device *device,
                       Pb__GpuLoad *load)
{
    PB_ADD(arena, answer, devices, device);
    PB_ADD(arena, answer, loads, load);
}

static bool shares_gpu_instance(const struct slice *slices, size_t count, const struct slice *slice)
{
    for (const struct slice *other = slices; other < slices + count; other++)
        if (other != slice && other->gpu_instance == slice->gpu_instance)
            return true;
    return false;
}

static void read_card(struct reading *reading, Pb__NvmlAnswer *answer)
{
    struct arena *arena = reading->arena;
    struct card *card = reading->card;
    Pb__GpuLoad *whole = PB_NEW(arena, gpu_load);
    read_sensors(reading, whole);
    read_health(reading, whole);

    struct slice *slices = NULL;
    size_t n_slices = 0;
    bool divided = read_slices(reading, &slices, &n_slices);
    for (const struct slice *slice = slices; slice < slices + n_slices; slice++) {
        Pb__GpuLoad *load = load_of_slice(arena, whole);
        read_memory(reading, slice->handle, slice->device, load);
        /* Activity is measured for a GPU instance, and is not that of one compute instance in it.
         */
        if (!shares_gpu_instance(slices, n_slices, slice))
            read_activity(reading, slice->gpu_instance, load);
        read_processes(reading, slice, load);
        add_device(arena, answer, slice->device, load);
    }
    if (n_slices)
        return;

    if (divided) {
        PB_SET(whole, condition, PB__REASON__REASON_UNCONFIGURED);
        whole->condition_detail = "MIG is on, but no instance can be seen";
    } else {
        read_links(reading);
        read_engines(reading, whole);
        read_activity(reading, NVML_NO_INSTANCE, whole);
        read_processes(reading, NULL, whole);
    }
    Pb__Device *device = arena_copy(arena, card->device, sizeof(*card->device));
    read_memory(reading, card->handle, device, whole);
    add_device(arena, answer, device, whole);
}

static bool open_card(struct helper *helper, struct reading *reading, uint32_t index)
{
    struct card *card = reading->card;
    struct nvml_device *handle = NULL;
    int status = helper->nvml.DeviceGetHandleByIndex_v2(index, &handle);
    if (!reading_note(reading, "DeviceGetHandleByIndex", status)) {
        reading->lost = status != NVML_NO_PERMISSION && status != NVML_BLOCKED;
        return false;
    }
    if (!card->device || card->handle != handle) {
        card->handle = handle;
        card->rounds_until_links = 0;
        card->watched = false;
        card->device = read_identity(reading, index);
        card->clocks = card->device ? read_clock_table(reading) : NULL;
    }
    if (card->device && helper->events && !card->watched)
        card->watched = READ(reading, DeviceRegisterEvents, handle, NVML_EVENT_XID, helper->events);
    return card->device != NULL;
}

static void read_events(struct helper *helper, struct arena *arena, Pb__NvmlAnswer *answer)
{
    for (int i = 0; i < MAX_EVENTS && helper->events; i++) {
        struct nvml_event event = {.gpu_instance = NVML_NO_INSTANCE};
        if (NVML_CALL(&helper->nvml, EventSetWait_v2, helper->events, &event, 0) != NVML_OK)
            return;
        for (const struct card *card = helper->cards; card < helper->cards + MAX_CARDS; card++) {
            if (!card->device || card->handle != event.device || event.type != NVML_EVENT_XID)
                continue;
            Pb__NvmlEvent *out = PB_NEW(arena, nvml_event);
            out->pci = card->device->pci;
            PB_SET(out, xid, (uint32_t)event.data);
            if (event.gpu_instance != NVML_NO_INSTANCE)
                PB_SET(out, gpu_instance, event.gpu_instance);
            PB_ADD(arena, answer, events, out);
        }
    }
}

static void read_all(struct helper *helper, struct arena *arena, Pb__NvmlAnswer *answer)
{
    Pb__NvmlAnswer *early = PB_NEW(arena, nvml_answer);
    PB_SET(early, only_events, true);
    read_events(helper, arena, early);
    if (early->n_events)
        packet_send(STDIN_FILENO, &early->base);

    uint32_t count = 0;
    if (helper->nvml.DeviceGetCount_v2(&count) != NVML_OK) {
        PB_SET(answer, unreachable, 1);
        return;
    }

    struct strings denied = {0};
    for (uint32_t index = 0; index < count && index < MAX_CARDS; index++) {
        struct reading reading = {.nvml = &helper->nvml,
                                  .arena = arena,
                                  .lasting = helper->lasting,
                                  .card = &helper->cards[index],
                                  .now = clock_now(),
                                  .denied = &denied};
        Pb__NvmlAnswer *found = PB_NEW(arena, nvml_answer);
        if (open_card(helper, &reading, index))
            read_card(&reading, found);
        if (reading.lost)
            PB_SET(answer, unreachable, answer->unreachable + 1);
        for (size_t i = 0; i < found->n_devices && !reading.lost; i++) {
            if (reading.reset_required)
                PB_SET(found->loads[i]->health, reset_required, true);
            found->loads[i]->has_faults_total = reading.card->watched;
            if (reading.card->clocks)
                PB_SET(found->devices[i], clock_table,
                       clock_table_share(arena, &answer->clock_tables, &answer->n_clock_tables,
                                         reading.card->clocks));
            add_device(arena, answer, found->devices[i], found->loads[i]);
        }
    }
    read_events(helper, arena, answer);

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
    for (struct card *card = helper->cards; card < helper->cards + MAX_CARDS; card++) {
        for (size_t i = 0; i < card->n_tracks && nvml->GpmSampleFree; i++) {
            if (card->tracks[i].earlier)
                nvml->GpmSampleFree(card->tracks[i].earlier);
            if (card->tracks[i].later)
                nvml->GpmSampleFree(card->tracks[i].later);
        }
        arena_free(card->links_arena);
    }
    if (helper->events && nvml->EventSetFree)
        nvml->EventSetFree(helper->events);
    if (nvml->Shutdown)
        nvml->Shutdown();
}

int nvml_helper_main(const char *library)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "gpuroll-nvml");
    AUTO(arena) lasting = arena_new();
    AUTO(arena) arena = arena_new();
    struct helper helper = {.lasting = lasting};
    Pb__Finding *failure = start(&helper, lasting, library);

    char request;
    while (TEMP_FAILURE_RETRY(recv(STDIN_FILENO, &request, 1, 0)) > 0) {
        arena_reset(arena);
        Pb__NvmlAnswer *answer = PB_NEW(arena, nvml_answer);
        PB_SET(answer, loaded, !failure);
        if (failure)
            PB_ADD(arena, answer, findings, failure);
        else
            read_all(&helper, arena, answer);
        if (!packet_send(STDIN_FILENO, &answer->base))
            break;
    }
    if (!failure)
        stop(&helper);
    return EXIT_DONE;
}
