#include "verdicts.h"

#include "base/text.h"
#include "base/units.h"
#include "wire/device.h"

#define WORKING_PERCENT 1 /* On any engine. Low, so that light work is never called idle. */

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
};

static bool is_working(const Pb__GpuLoad *load)
{
    bool working = load->busy_percent >= WORKING_PERCENT;
    for (size_t i = 0; i < load->n_engines; i++)
        working = working || load->engines[i]->busy_percent >= WORKING_PERCENT;
    return working;
}

void judge_activity(struct activity *activity, struct sample *sample)
{
    struct activity next = {.arena = arena_new()};
    for (size_t i = 0; i < sample->survey->n_gpus; i++) {
        Pb__GpuLoad *load = sample->loads[i];
        if (!load->has_busy_percent || (load->bound == PB__BOUND__BOUND_LOWER && !is_working(load)))
            continue;
        const char *name = device_name(sample->arena, sample->survey->gpus[i]->device);
        struct idle_device device = {arena_strdup(next.arena, name), sample->now};
        for (size_t old = 0; old < activity->count && !is_working(load); old++)
            if (text_equal(activity->items[old].name, name))
                device.since = activity->items[old].since;
        ARENA_APPEND(next.arena, next.items, next.count, device);
        PB_SET(load, idle_ms, (uint64_t)((sample->now - device.since) / MILLISECOND));
    }
    arena_free(activity->arena);
    *activity = next;
}
