#include "core/usage/meter.h"

#include <math.h>

#define IDLE_PERCENT 1
/* More than any card has. An agent could send more, and that would overflow the sums. */
#define MAX_CLOCK_MHZ 100000
#define MAX_MEMORY_BYTES ((uint64_t)1 << 50)

/* A minute's worth fits a float, and 80,000 meters are touched each second. */
struct measures {
    float of[N_SUMS];
    float clock_mhz_ms, clock_ms, watt_ms, power_ms;
    uint64_t peak_memory;
};

struct meter {
    struct measures confirmed, pending;
    /* The first of those covers the time between the first two of these, and so on. */
    int64_t recorded_ms, confirmed_ms, sampled_ms;
    int64_t started_ms; /* The holder's own wavers from poll to poll. */
    int64_t offset_ms;  /* What the wall clock was ahead of the monotonic one at its start. */
    mono_ns polled_at;
    bool announced; /* It has had a record. */
};

struct meter *meter_new(const struct holder *holder, int64_t from_ms, int64_t offset_ms)
{
    struct meter *meter = xcalloc(1, sizeof(*meter));
    meter->offset_ms = offset_ms;
    meter->started_ms = holder->source->is_unclaimed ? from_ms : holder->started_at / MILLISECOND;
    meter->recorded_ms = meter->confirmed_ms = meter->sampled_ms =
        from_ms > meter->started_ms ? from_ms : meter->started_ms;
    return meter;
}

static void move_part(float *to, float *from, float part)
{
    *to += *from * part;
    *from -= *from * part;
}

/* What is pending is taken to be even over its time. */
static void confirm_until(struct meter *meter, int64_t time_ms)
{
    struct measures *to = &meter->confirmed, *from = &meter->pending;
    if (time_ms < meter->confirmed_ms)
        return;
    bool all = time_ms >= meter->sampled_ms;
    float part = all ? 1
                     : (float)(time_ms - meter->confirmed_ms) /
                           (float)(meter->sampled_ms - meter->confirmed_ms);
    for (size_t i = 0; i < N_SUMS; i++)
        move_part(&to->of[i], &from->of[i], part);
    move_part(&to->clock_mhz_ms, &from->clock_mhz_ms, part);
    move_part(&to->clock_ms, &from->clock_ms, part);
    move_part(&to->watt_ms, &from->watt_ms, part);
    move_part(&to->power_ms, &from->power_ms, part);
    to->peak_memory = from->peak_memory > to->peak_memory ? from->peak_memory : to->peak_memory;
    from->peak_memory = 0;
    meter->confirmed_ms = all ? meter->sampled_ms : time_ms;
}

static void confirm(struct meter *meter)
{
    confirm_until(meter, INT64_MAX);
}

static bool has_own_process(const struct holder *holder, const Pb__GpuLoad *load)
{
    for (size_t i = 0; i < load->n_processes; i++)
        if (holder_owns_process(holder, load->processes[i]))
            return true;
    return false;
}

/* The next job can be on the GPU before a poll shows that, and its memory is not this one's. */
static bool has_successor(const struct holder *holder, const struct meter_sample *sample)
{
    const Pb__GpuLoad *load = sample->load;
    for (size_t i = 0; sample->polled_at && i < load->n_processes; i++)
        if (holder->source->is_pod ? load->processes[i]->pod_uid : load->processes[i]->job)
            return !has_own_process(holder, load);
    return false;
}

bool meter_knows_load(const struct holder *holder, const Pb__GpuLoad *load)
{
    /* A lower bound cannot show that a GPU is idle. */
    return holder->has_busy_percent &&
           (holder->busy_percent >= IDLE_PERCENT || bound_is_ceiling(load->bound));
}

static void measure_load(struct measures *sums, const struct holder *holder,
                         const Pb__GpuLoad *load, float span, float held)
{
    bool works = holder->busy_percent >= IDLE_PERCENT;
    if (!meter_knows_load(holder, load))
        return;
    float percent = holder->busy_percent > 100 ? 100
                    : holder->busy_percent > 0 ? (float)holder->busy_percent
                                               : 0;
    sums->of[SUM_MEASURED_MS] += held;
    sums->of[SUM_BUSY_MS] += held > 0 ? span * percent / 100 : 0;
    sums->of[SUM_IDLE_MS] += works ? 0 : held;

    uint32_t mhz = load->has_sm_clock_mhz ? load->sm_clock_mhz : load->graphics_clock_mhz;
    if (works && mhz && mhz <= MAX_CLOCK_MHZ) {
        sums->clock_mhz_ms += span * (float)mhz;
        sums->clock_ms += span;
    }
}

void meter_take_sample(const struct gpu *gpu, const struct holder *holder,
                       const struct meter_sample *sample)
{
    struct meter *meter = holder->meter;
    bool doubted = gpu->facts.allocation_unknown;
    if (sample->polled_at != meter->polled_at && !doubted)
        confirm_until(meter, (sample->polled_at - METER_POLL_MARGIN) / MILLISECOND);
    meter->polled_at = sample->polled_at;
    int64_t new_ms = sample->time_ms - meter->sampled_ms;
    if (new_ms <= 0)
        return;
    meter->sampled_ms = sample->time_ms;

    struct measures *sums = &meter->pending;
    float span = (float)(new_ms < sample->span_ms ? new_ms : sample->span_ms);
    /* While the allocation is unknown, what seems unclaimed may be a job's. */
    if (doubted && holder->source->is_unclaimed)
        span = 0;
    float held = span * (float)gpu_part_of(gpu, holder);
    sums->of[SUM_WATCHED_MS] += held;
    measure_load(sums, holder, sample->load, span, held);
    if (sample->watts >= 0) {
        sums->of[SUM_JOULES] += held * (float)sample->watts / 1000;
        sums->watt_ms += span * (float)sample->watts;
        sums->power_ms += span;
    }
    if (holder->has_memory_bytes && holder->memory_bytes < MAX_MEMORY_BYTES &&
        holder->memory_bytes >= sums->peak_memory &&
        holder->memory_bytes >= meter->confirmed.peak_memory && !has_successor(holder, sample))
        sums->peak_memory = holder->memory_bytes + 1;

    /* While the scheduler does not answer, a job's own processes show that it runs. */
    if (!sample->polled_at || (doubted && has_own_process(holder, sample->load)))
        confirm(meter);
}

void meter_hold_until(struct meter *meter, int64_t time_ms)
{
    if (time_ms < meter->sampled_ms)
        return;
    meter->sampled_ms = time_ms;
    confirm(meter);
}

int64_t meter_confirmed_ms(const struct meter *meter)
{
    return meter->confirmed_ms;
}

int64_t meter_offset_ms(const struct meter *meter)
{
    return meter->offset_ms;
}

int64_t meter_started_ms(const struct meter *meter)
{
    return meter->started_ms;
}

/* Takes `cut` off the end of the time that was watched. A GPU is mostly idle after its job, so idle
 * time goes first, and then the rest evenly. */
static void cut_end(struct measures *sums, float cut)
{
    float *of = sums->of, watched = of[SUM_WATCHED_MS];
    if (cut <= 0 || watched <= 0)
        return;
    cut = fminf(cut, watched);
    float idle = fminf(cut, of[SUM_IDLE_MS]);
    float kept = watched > idle ? (watched - cut) / (watched - idle) : 0;
    of[SUM_MEASURED_MS] = (of[SUM_MEASURED_MS] - idle) * kept;
    of[SUM_BUSY_MS] *= kept;
    of[SUM_IDLE_MS] -= idle;
    of[SUM_JOULES] *= (watched - cut) / watched;
    of[SUM_WATCHED_MS] -= cut;
}

void meter_end(const struct gpu *gpu, const struct holder *holder, int64_t end_ms)
{
    struct meter *meter = holder->meter;
    float part = (float)gpu_part_of(gpu, holder);
    end_ms = end_ms > meter->recorded_ms ? end_ms : meter->recorded_ms;
    if (end_ms <= meter->confirmed_ms) {
        meter->pending = (struct measures){0};
        cut_end(&meter->confirmed, part * (float)(meter->confirmed_ms - end_ms));
    } else {
        cut_end(&meter->pending, part * (float)(meter->sampled_ms - end_ms));
    }
    meter->sampled_ms = end_ms;
    confirm(meter);
}

bool meter_take_record(const struct gpu *gpu, const struct holder *holder, struct use_record *out)
{
    struct meter *meter = holder->meter;
    struct measures *sums = &meter->confirmed;
    bool unclaimed = holder->source->is_unclaimed;
    int64_t span_ms = meter->confirmed_ms - meter->recorded_ms;
    out->part = gpu_part_of(gpu, holder);
    out->from = meter->recorded_ms + meter->offset_ms;
    out->to = out->from + span_ms;
    out->age_ms = unclaimed ? 0 : meter->recorded_ms - meter->started_ms;

    /* What is lost by rounding down stays for the next record. */
    struct measures rest = {0};
    for (size_t i = SUM_WATCHED_MS; i < N_SUMS; i++) {
        out->sums.of[i] = sums->of[i] > 0 ? (uint64_t)sums->of[i] : 0;
        rest.of[i] = sums->of[i] - (float)out->sums.of[i];
    }
    out->sums.of[SUM_HELD_MS] = unclaimed
                                    ? out->sums.of[SUM_WATCHED_MS]
                                    : (uint64_t)(out->part * (double)(out->age_ms + span_ms)) -
                                          (uint64_t)(out->part * (double)out->age_ms);
    out->card =
        (struct card_sums){(uint64_t)sums->clock_mhz_ms, (uint64_t)sums->clock_ms,
                           (uint64_t)sums->watt_ms, (uint64_t)sums->power_ms, sums->peak_memory};
    *sums = rest;
    meter->recorded_ms = meter->confirmed_ms;
    out->first = !meter->announced;
    meter->announced = true;
    return unclaimed ? out->sums.of[SUM_HELD_MS] > 0 : span_ms > 0 || out->first;
}

struct mean_load meter_unrecorded(const struct meter *meter)
{
    if (!meter)
        return (struct mean_load){0};
    const float *a = meter->confirmed.of, *b = meter->pending.of;
    return (struct mean_load){(uint64_t)fmaxf(0, a[SUM_MEASURED_MS] + b[SUM_MEASURED_MS]),
                              (uint64_t)fmaxf(0, a[SUM_BUSY_MS] + b[SUM_BUSY_MS])};
}
