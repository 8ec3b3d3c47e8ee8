#include "verdicts.h"

#include "base/text.h"
#include "base/units.h"
#include "wire/device.h"

#define WORKING_PERCENT 1 /* On any engine. Low, so that light work is never called idle. */
#define LONGEST_GAP                                                                                \
    2 /* Samples with no load that an idle time survives, as when NVML restarts.                   \
       */

static bool is_alarming(Pb__Throttle throttle)
{
    return throttle == PB__THROTTLE__THROTTLE_HARDWARE_SLOWDOWN ||
           throttle == PB__THROTTLE__THROTTLE_HARDWARE_THERMAL ||
           throttle == PB__THROTTLE__THROTTLE_POWER_BRAKE;
}

static const char *find_fault(struct arena *arena, const Pb__Health *health)
{
    if (health->uncorrected_errors)
        return format_count(arena, health->uncorrected_errors, "uncorrected error");
    if (health->repair_failed)
        return "bad memory could not be remapped";
    return health->reset_required ? "the driver asks for a reset" : NULL;
}

static void warn_of_health(struct sample *sample, const char *pci, const Pb__Health *health)
{
    if (health->repair_pending)
        sample_warn(sample, "gpu-repair-pending", "reset the GPU when it is idle",
                    "GPU %s: bad memory is waiting to be remapped", pci);
    for (size_t i = 0; i < health->n_throttles; i++)
        if (is_alarming(health->throttles[i]))
            sample_warn(sample, "gpu-throttled", "check its cooling and power supply",
                        "GPU %s: clocks are cut by %s", pci,
                        PB_WORD(sample->arena, throttle, health->throttles[i]));
}

void judge_health(struct sample *sample)
{
    for (size_t i = 0; i < sample->survey->n_gpus; i++) {
        Pb__GpuLoad *load = sample->loads[i];
        const char *pci = sample->survey->gpus[i]->device->pci;
        const char *fault = load->health ? find_fault(sample->arena, load->health) : NULL;
        if (fault)
            load_set_condition(load, PB__REASON__REASON_FAULTY, fault);
        if (load->condition)
            continue;

        if (load->health)
            warn_of_health(sample, pci, load->health);
        for (size_t f = 0; f < load->n_faults; f++)
            if (load->faults[f]->kind != PB__FAULT_KIND__FAULT_KIND_APPLICATION)
                sample_warn(sample, "gpu-xid", "see the kernel log",
                            "GPU %s: Xid %u within the last hour", pci, load->faults[f]->xid);
    }
}

struct idle_device {
    const char *name;
    mono_ns since;
    unsigned gap; /* Samples in a row with no load. */
};

static bool is_working(const Pb__GpuLoad *load)
{
    bool working = load->busy_percent >= WORKING_PERCENT;
    for (size_t i = 0; i < load->n_engines; i++)
        working = working || load->engines[i]->busy_percent >= WORKING_PERCENT;
    return working;
}

static const struct idle_device *find_idle(const struct activity *activity, const char *name)
{
    for (size_t i = 0; i < activity->count; i++)
        if (text_equal(activity->items[i].name, name))
            return &activity->items[i];
    return NULL;
}

void judge_activity(struct activity *activity, struct sample *sample)
{
    struct activity next = {.arena = arena_new()};
    for (size_t i = 0; i < sample->survey->n_gpus; i++) {
        Pb__GpuLoad *load = sample->loads[i];
        const char *name =
            arena_strdup(next.arena, device_name(sample->arena, sample->survey->gpus[i]->device));
        const struct idle_device *old = find_idle(activity, name);
        bool working = is_working(load);

        if (load->has_busy_percent && (working || load->bound != PB__BOUND__BOUND_LOWER)) {
            mono_ns since = old && !working ? old->since : sample->now;
            ARENA_APPEND(next.arena, next.items, next.count, (struct idle_device){name, since, 0});
            PB_SET(load, idle_ms, (uint64_t)((sample->now - since) / MILLISECOND));
        } else if (old && !working && old->gap < LONGEST_GAP) {
            ARENA_APPEND(next.arena, next.items, next.count,
                         (struct idle_device){name, old->since, old->gap + 1});
        }
    }
    arena_free(activity->arena);
    *activity = next;
}
