#include "backends/nvml/xids.h"

#include "base/text.h"
#include "wire/device.h"

#include <string.h>

#define RECENT_FAULTS 8
#define RECENT HOUR

#define APPLICATION PB__FAULT_KIND__FAULT_KIND_APPLICATION
#define HARDWARE PB__FAULT_KIND__FAULT_KIND_HARDWARE
#define USABLE PB__REASON__REASON_UNSPECIFIED
#define FAULTY PB__REASON__REASON_FAULTY

struct meaning {
    uint32_t xid;
    Pb__FaultKind kind;
    Pb__Reason leaves;
    char *description;
};

static const struct meaning meanings[] = {
    {13, APPLICATION, USABLE, "graphics engine exception"},
    {31, APPLICATION, USABLE, "memory page fault"},
    {43, APPLICATION, USABLE, "stopped processing"},
    {45, APPLICATION, USABLE, "cleanup after an aborted process"},
    {68, APPLICATION, USABLE, "video decoder exception"},
    {109, APPLICATION, USABLE, "context switch timeout"},
    {48, HARDWARE, FAULTY, "double-bit ECC error"},
    {63, HARDWARE, USABLE, "memory was retired"},
    {64, HARDWARE, FAULTY, "memory could not be retired"},
    {74, HARDWARE, FAULTY, "NVLink error"},
    {79, HARDWARE, PB__REASON__REASON_LOST, "fell off the bus"},
    {94, HARDWARE, USABLE, "contained memory error"},
    {95, HARDWARE, FAULTY, "uncontained memory error"},
    {119, HARDWARE, FAULTY, "GSP firmware timeout"},
    {120, HARDWARE, FAULTY, "GSP firmware error"},
};

static struct meaning meaning_of(uint32_t xid)
{
    for (size_t i = 0; i < ARRAY_LEN(meanings); i++)
        if (meanings[i].xid == xid)
            return meanings[i];
    return (struct meaning){xid, PB__FAULT_KIND__FAULT_KIND_OTHER, USABLE, NULL};
}

struct event {
    uint32_t xid;
    mono_ns at;
};

/* The Xids of one GPU, or of one GPU instance in it. */
struct history {
    const char *pci;
    const char *instance_prefix; /* NULL for the whole GPU. */
    uint64_t total;
    struct event recent[RECENT_FAULTS]; /* Oldest first. */
    size_t n_recent;
    struct meaning worst;
};

struct xid_log {
    struct arena *arena;
    struct history *items;
    size_t count;
};

struct xid_log *xid_log_new(void)
{
    struct xid_log *log = xcalloc(1, sizeof(*log));
    log->arena = arena_new();
    return log;
}

void xid_log_free(struct xid_log *log)
{
    arena_free(log->arena);
    free(log);
}

static struct history *find_history(struct xid_log *log, const char *pci, const char *prefix)
{
    for (size_t i = 0; i < log->count; i++)
        if (text_equal(log->items[i].pci, pci) && text_equal(log->items[i].instance_prefix, prefix))
            return &log->items[i];
    ARENA_APPEND(log->arena, log->items, log->count,
                 (struct history){.pci = arena_strdup(log->arena, pci),
                                  .instance_prefix = arena_strdup(log->arena, prefix)});
    return &log->items[log->count - 1];
}

/* A hardware fault sets off a flurry of application faults, which must not push it out. */
static void make_room(struct history *history, mono_ns now)
{
    if (history->n_recent < RECENT_FAULTS)
        return;
    size_t victim = 0;
    for (size_t i = RECENT_FAULTS; i-- > 0;)
        if (meaning_of(history->recent[i].xid).kind == APPLICATION ||
            now - history->recent[i].at > RECENT)
            victim = i;
    memmove(&history->recent[victim], &history->recent[victim + 1],
            (--history->n_recent - victim) * sizeof(struct event));
}

void xid_log_add(struct xid_log *log, const Pb__NvmlEvent *event, mono_ns now)
{
    AUTO(arena) scratch = arena_new();
    struct meaning meaning = meaning_of(event->xid);
    /* What takes a reset to mend takes the whole card with it. */
    bool confined = event->has_gpu_instance && meaning.leaves == USABLE;
    struct history *history = find_history(
        log, event->pci, confined ? arena_printf(scratch, "gi%u-", event->gpu_instance) : NULL);

    make_room(history, now);
    history->recent[history->n_recent++] = (struct event){event->xid, now};
    history->total++;
    if (meaning.leaves && (!history->worst.leaves || meaning.leaves < history->worst.leaves))
        history->worst = meaning;
}

void xid_log_forgive(struct xid_log *log)
{
    for (size_t i = 0; i < log->count; i++)
        log->items[i].worst = (struct meaning){0};
}

static void report_history(const struct history *history, struct arena *arena, mono_ns now,
                           Pb__GpuLoad *load)
{
    PB_SET(load, faults_total, load->faults_total + history->total);
    for (size_t i = 0; i < history->n_recent; i++) {
        mono_ns age = now - history->recent[i].at;
        struct meaning meaning = meaning_of(history->recent[i].xid);
        if (age > RECENT)
            continue;
        Pb__Fault *fault = PB_NEW(arena, fault);
        PB_SET(fault, xid, meaning.xid);
        PB_SET(fault, kind, meaning.kind);
        PB_SET(fault, age_ms, (uint64_t)(age / MILLISECOND));
        fault->description = meaning.description;
        PB_ADD(arena, load, faults, fault);
    }
    if (history->worst.leaves)
        load_set_condition(
            load, history->worst.leaves,
            arena_printf(arena, "Xid %u, %s", history->worst.xid, history->worst.description));
}

void xid_log_report(const struct xid_log *log, struct arena *arena, const Pb__Device *device,
                    mono_ns now, Pb__GpuLoad *load)
{
    for (const struct history *history = log->items; history < log->items + log->count; history++)
        if (text_equal(history->pci, device->pci) &&
            (!history->instance_prefix || !device->instance ||
             text_after(device->instance, history->instance_prefix)))
            report_history(history, arena, now, load);
}
