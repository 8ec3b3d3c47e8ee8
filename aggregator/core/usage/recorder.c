#include "core/usage/recorder.h"

#include "base/text.h"
#include "core/alloc/alloc.h"
#include "core/placement/availability.h"
#include "core/usage/meter.h"
#include "wire/device.h"

/* A round records every node. A small cluster can afford one more often. With a scheduler's poll
 * and the wait for a batch, the longest still keeps a crash from losing a minute. */
#define ROUND_PER_NODE (50 * MILLISECOND)
#define SHORTEST_ROUND (5 * SECOND)
#define LONGEST_ROUND (45 * SECOND)
#define PAUSE_PER_NODE (4 * MILLISECOND)
#define MOST_NODES_PER_TICK 128
#define LONGEST_STALL (15 * SECOND) /* A longer time between two turns of the loop is a gap. */

#define MOST_NODES_TO_HURRY 128
#define HURRY_REST_PER_NODE (10 * MILLISECOND)
#define HURRY_REST (200 * MILLISECOND)

#define CLOCK_SLACK_MS 50      /* The two clocks are read moments apart. */
#define START_SLACK_MS 3000    /* A scheduler gives a job's run time in whole seconds. */
#define LONGEST_GUESS_MS 60000 /* A job that was last seen before that has no known end. */
#define MAX_WATTS 100000
#define MAX_MEMORY_BYTES ((uint64_t)1 << 50)

struct history_batch *recorder_batch(struct recorder *recorder)
{
    recorder->batch = recorder->batch ? recorder->batch : history_batch_new();
    return recorder->batch;
}

static struct gpu_label label_gpu(struct arena *arena, const struct node *node,
                                  const struct gpu *gpu)
{
    return (struct gpu_label){arena_strdup(arena, node->name), device_name(arena, gpu->device),
                              arena_strdup(arena, gpu->type),
                              gpu->facts.configured ? (int64_t)gpu->index : -1,
                              gpu->facts.has_memory_bytes ? gpu->facts.memory_bytes : 0};
}

static void record_holder(struct recorder *recorder, const struct node *node, const struct gpu *gpu,
                          const struct holder *holder, enum run_state state)
{
    const struct holder_source *source = holder->source;
    struct use_record record = {.state = source->is_unclaimed ? RUN_RUNNING : state};
    if (!meter_take_record(gpu, holder, &record) && !record.state)
        return;
    struct history_batch *batch = recorder_batch(recorder);
    struct arena *arena = batch->arena;
    record.owner = (struct use_owner){source->is_unclaimed ? USE_UNCLAIMED
                                      : source->is_claim   ? USE_CLAIM
                                                           : USE_JOB,
                                      node->facts.simulated, arena_strdup(arena, holder->user),
                                      arena_strdup(arena, holder->account),
                                      arena_strdup(arena, holder->partition)};
    if (source->is_unclaimed && holder->has_uid && !node->facts.simulated)
        record.uid = arena_printf(arena, "%u", holder->uid);
    record.job = arena_strdup(arena, holder->job);
    record.raw_id = arena_strdup(arena, holder->raw_id);
    record.name = source->is_unclaimed ? NULL : arena_strdup(arena, holder->name);
    /* A claim's id is never used again. */
    record.run_key = source->is_claim ? 1 : holder->run_key;
    record.gpu = label_gpu(arena, node, gpu);
    record.shares = holder->shares;
    record.claimed_gpus = holder->claimed_gpus;
    ARENA_APPEND(arena, batch->records, batch->n_records, record);
}

static void record_series(struct recorder *recorder, struct node *node)
{
    for (struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        struct gpu_meter *sums = &gpu->meter;
        if (!sums->covered_ms)
            continue;
        struct history_batch *batch = recorder_batch(recorder);
        ARENA_APPEND(batch->arena, batch->samples, batch->n_samples,
                     (struct card_sample){label_gpu(batch->arena, node, gpu), node->facts.simulated,
                                          node->meter.step_start_ms, sums->covered_ms,
                                          sums->load_ms, (uint64_t)sums->percent_ms, sums->power_ms,
                                          (uint64_t)sums->watt_ms, sums->peak_memory});
        *sums = (struct gpu_meter){.service = sums->service};
    }
}

static void record_capacity(struct recorder *recorder, struct node *node)
{
    const struct gpu *end = node->gpus + node->n_gpus;
    for (struct gpu *first = node->gpus; first < end; first++) {
        if (!first->meter.service.ms)
            continue;
        struct history_batch *batch = recorder_batch(recorder);
        struct use_record record = {.owner = {USE_CAPACITY, .simulated = node->facts.simulated},
                                    .gpu = {arena_strdup(batch->arena, node->name), "",
                                            arena_strdup(batch->arena, first->type), .index = -1},
                                    .from = node->meter.counted_from_ms + recorder->offset_ms,
                                    .to = node->meter.sampled_ms + recorder->offset_ms};
        for (struct gpu *gpu = first; gpu < end; gpu++) {
            if (text_equal(gpu->type, record.gpu.type)) {
                struct service_sums *sums = &gpu->meter.service;
                record.sums.of[SUM_HELD_MS] += sums->ms;
                record.sums.of[SUM_WATCHED_MS] += (uint64_t)sums->unheld_ms;
                record.sums.of[SUM_MEASURED_MS] += (uint64_t)sums->unattributed_ms;
                record.sums.of[SUM_BUSY_MS] += (uint64_t)sums->unattributed_busy_ms;
                *sums = (struct service_sums){0};
            }
        }
        ARENA_APPEND(batch->arena, batch->records, batch->n_records, record);
    }
    node->meter.counted_from_ms = node->meter.sampled_ms;
}

static bool is_scheduled(const struct node *node, const struct holder *holder)
{
    return node->allocation.source->known_at && !holder->source->is_claim &&
           !holder->source->is_unclaimed;
}

/* A job or claim holds its GPU even while nobody measures it. */
static void hold_while_silent(struct recorder *recorder, const struct node *node,
                              const struct gpu *gpu, const struct holder *holder)
{
    mono_ns until = recorder->now;
    if (is_scheduled(node, holder) && !gpu->facts.allocation_unknown)
        until = earliest(until, alloc_node_known_at(recorder->alloc, node) - METER_POLL_MARGIN);
    else if (!holder->source->is_claim)
        return;
    meter_hold_until(holder->meter, until / MILLISECOND);
}

static void record_node(struct recorder *recorder, struct node *node)
{
    bool silent = node_status(node, cluster_policy(recorder->alloc->cluster), recorder->now).stale;
    node->meter.recorder = recorder;
    node->meter.recorded_at = recorder->now;
    if (silent)
        node->meter.silent_until_ms = recorder->now / MILLISECOND;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        for (size_t i = 0; i < gpu->n_holders; i++) {
            struct holder *holder = &gpu->holders[i];
            if (!holder->meter)
                holder->meter = meter_new(holder, recorder->now / MILLISECOND, recorder->offset_ms);
            if (silent)
                hold_while_silent(recorder, node, gpu, holder);
            record_holder(recorder, node, gpu, holder, RUN_RUNNING);
        }
        for (size_t i = 0; i < gpu->n_unclaimed; i++)
            if (gpu->unclaimed[i].meter)
                record_holder(recorder, node, gpu, &gpu->unclaimed[i], RUN_RUNNING);
    }
    record_capacity(recorder, node);
    record_series(recorder, node);
}

/* Sets when the holder ended, as well as that is known. */
static enum run_state find_end(const struct recorder *recorder, const struct node *node,
                               const struct holder *holder, int64_t *end_ms)
{
    int64_t now_ms = recorder->now / MILLISECOND, seen_ms = meter_confirmed_ms(holder->meter);
    *end_ms = seen_ms;
    if (node->dropped)
        return RUN_LOST;
    if (holder->source->is_claim)
        *end_ms = now_ms > seen_ms ? now_ms : seen_ms;
    if (!is_scheduled(node, holder))
        return RUN_ENDED;

    mono_ns run_time;
    const struct alloc_source *source = node->allocation.source;
    if (source->find_run_time && source->find_run_time(node, holder, &run_time)) {
        /* A job's run time leaves out the time for which it was suspended. */
        int64_t first = meter_started_ms(holder->meter), latest = holder->started_at / MILLISECOND;
        int64_t end = (latest - first > START_SLACK_MS ? latest : first) + run_time / MILLISECOND;
        *end_ms = end < now_ms + START_SLACK_MS ? end : now_ms;
    } else if (now_ms - seen_ms > LONGEST_GUESS_MS) {
        return RUN_LOST;
    } else if (now_ms > seen_ms) {
        int64_t guess_ms = (seen_ms + METER_POLL_MARGIN / MILLISECOND + now_ms) / 2;
        *end_ms = guess_ms < now_ms ? guess_ms : now_ms;
    }
    return RUN_ENDED;
}

void recorder_take_holder_record(const struct holder_record *record)
{
    if (record->kind == HOLDER_SAMPLE)
        return;
    struct recorder *recorder = record->node->meter.recorder;
    struct holder *holder = record->holder;
    bool on = recorder && recorder->step_ms;
    /* The others get their meters with their first sample, but a claim may not last that long. */
    if (record->kind == HOLDER_START && on && holder->source->is_claim)
        holder->meter = meter_new(holder, recorder->now / MILLISECOND, recorder->offset_ms);
    if (record->kind != HOLDER_END)
        return;
    if (on && !holder->meter && !holder->source->is_unclaimed)
        holder->meter = meter_new(holder, recorder->now / MILLISECOND, recorder->offset_ms);
    if (on && holder->meter) {
        int64_t end_ms;
        enum run_state state = find_end(recorder, record->node, holder, &end_ms);
        meter_end(record->gpu, holder, end_ms);
        record_holder(recorder, record->node, record->gpu, holder, state);
    }
    free(TAKE(holder->meter));
}

/* A GPU that is lost, hung or paused is like a silent node: its jobs hold it, and nobody watches.
 */
static bool is_out_of_sight(const struct gpu *gpu, const Pb__GpuLoad *load)
{
    return gpu->facts.condition && !load->has_busy_percent;
}

/* A GPU counts if somebody is seen to have it, or if anybody could. One whose holder is hidden is
 * neither, so it does not pass for unused. */
static bool is_in_service(const struct gpu *gpu, const struct node_status *status)
{
    if (gpu->n_holders || (gpu->n_unclaimed && !gpu->facts.allocation_unknown))
        return true;
    Pb__Reason reason = availability_of(gpu, status).reason;
    return !gpu_is_held(gpu) && (!reason || reason == PB__REASON__REASON_USE_UNKNOWN ||
                                 reason == PB__REASON__REASON_RECOVERING);
}

static double find_watts(const struct node *node, const struct gpu *gpu, const Pb__GpuLoad *load)
{
    double watts = load->has_power_watts ? load->power_watts : -1;
    if (!load->has_power_watts && load->has_card_power_watts) {
        size_t slices = 1;
        for (const struct gpu *other = node->gpus; other < node->gpus + node->n_gpus; other++)
            slices += other != gpu && text_equal(other->device->pci, gpu->device->pci);
        watts = load->card_power_watts / (double)slices;
    }
    return watts <= MAX_WATTS ? watts : -1;
}

static void measure_card(struct gpu_meter *sums, const struct meter_sample *sample)
{
    const Pb__GpuLoad *load = sample->load;
    uint32_t span = (uint32_t)sample->span_ms;
    if (!span || !(load->has_busy_percent || load->has_memory_used_bytes || sample->watts >= 0))
        return;
    sums->covered_ms += span;
    if (load->has_busy_percent && load->busy_percent >= 0) {
        sums->load_ms += span;
        sums->percent_ms +=
            (float)span * (float)(load->busy_percent < 100 ? load->busy_percent : 100);
    }
    if (sample->watts >= 0) {
        sums->power_ms += span;
        sums->watt_ms += (float)span * (float)sample->watts;
    }
    if (load->has_memory_used_bytes && load->memory_used_bytes >= sums->peak_memory &&
        load->memory_used_bytes < MAX_MEMORY_BYTES)
        sums->peak_memory = load->memory_used_bytes + 1;
}

/* A card's load counts for utilization even if the driver does not say whose it is. */
static void measure_service(struct gpu *gpu, const struct meter_sample *sample)
{
    struct service_sums *sums = &gpu->meter.service;
    sums->ms += (uint32_t)sample->span_ms;
    bool has_user = gpu->n_holders + gpu->n_unclaimed > 0,
         unseen_user = !has_user && gpu->facts.use.in_use;
    sums->unheld_ms += unseen_user ? (float)sample->span_ms : 0;
    if (!gpu->facts.use.has_busy_percent || gpu->facts.allocation_unknown)
        return;
    double part = unseen_user, percent = gpu->busy_percent < 100 ? gpu->busy_percent : 100;
    for (size_t i = 0; i < gpu->n_holders + gpu->n_unclaimed; i++) {
        const struct holder *holder =
            i < gpu->n_holders ? &gpu->holders[i] : &gpu->unclaimed[i - gpu->n_holders];
        double own = gpu_part_of(gpu, holder);
        if (!meter_knows_load(holder, sample->load))
            part += own;
        else if (own > 0)
            percent -= holder->busy_percent;
    }
    sums->unattributed_ms += (float)(part * (double)sample->span_ms);
    if (percent > 0 && (has_user || unseen_user))
        sums->unattributed_busy_ms += (float)(percent / 100 * (double)sample->span_ms);
}

static void measure_holder(const struct recorder *recorder, const struct gpu *gpu,
                           struct holder *holder, const struct meter_sample *sample)
{
    if (!holder->meter)
        holder->meter = meter_new(holder, sample->time_ms - sample->span_ms, recorder->offset_ms);
    meter_take_sample(gpu, holder, sample);
}

static void announce_simulated(struct recorder *recorder, const struct node *node,
                               const Pb__Load *load)
{
    struct history_batch *batch = recorder_batch(recorder);
    struct arena *arena = batch->arena;
    struct simulated_node out = {.time = node->sampled_at / MILLISECOND + recorder->offset_ms};
    for (size_t i = 0; i < node->n_gpus; i++) {
        const struct gpu *gpu = &node->gpus[i];
        struct simulated_gpu one = {label_gpu(arena, node, gpu),
                                    .limit_watts = load->gpus[i]->power_limit_watts};
        if (gpu->n_holders && !gpu_is_claimed(gpu)) {
            one.job = arena_strdup(arena, gpu->holders->job);
            one.user = arena_strdup(arena, gpu->holders->user);
            one.age_ms = (node->sampled_at - gpu->holders->started_at) / MILLISECOND;
            one.busy_percent = gpu->busy_percent;
            one.memory_used_bytes = gpu->memory_used_bytes;
        }
        ARENA_APPEND(arena, out.gpus, out.n_gpus, one);
    }
    if (out.n_gpus)
        ARENA_APPEND(arena, batch->new_nodes, batch->n_new_nodes, out);
}

/* Returns the time that the load stands for. */
static int64_t advance_node(struct recorder *recorder, struct node *node)
{
    struct node_meter *meter = &node->meter;
    int64_t time_ms = node->sampled_at / MILLISECOND, span_ms = time_ms - meter->sampled_ms;
    uint64_t patience_ms =
        cluster_policy(recorder->alloc->cluster)->stale_intervals * node->interval_ms;
    if (!meter->sampled_ms || span_ms > (int64_t)patience_ms) {
        record_capacity(recorder, node);
        meter->counted_from_ms = time_ms;
        span_ms = 0;
    }
    wall_ms time = time_ms + recorder->offset_ms;
    if (time < meter->step_start_ms || time >= meter->step_start_ms + recorder->step_ms) {
        record_series(recorder, node);
        meter->step_start_ms = time - time % recorder->step_ms;
    }
    meter->recorder = recorder;
    if (span_ms < 0)
        return 0;
    meter->sampled_ms = time_ms;
    /* Loads that waited while the aggregator stood still can be older than that. */
    int64_t most_ms = time_ms > meter->silent_until_ms ? time_ms - meter->silent_until_ms : 0;
    return span_ms < most_ms ? span_ms : most_ms;
}

void recorder_take_load(struct recorder *recorder, struct node *node, const Pb__Load *load)
{
    if (!recorder->step_ms)
        return;
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++)
        if (gpu->n_holders && gpu->holders->meter)
            prefetch_bytes(gpu->holders->meter, 128);
    if (recorder->invents_past && node->facts.simulated && !node->meter.sampled_ms &&
        !node->allocation.source->known_at)
        announce_simulated(recorder, node, load);
    int64_t span_ms = advance_node(recorder, node);
    struct meter_sample sample = {.time_ms = node->meter.sampled_ms};
    mono_ns polled_at = alloc_node_known_at(recorder->alloc, node);
    /* A node that is merely full, or waits for a planned job, is in service. */
    struct node_status status = {node, .unschedulable_reason =
                                           node->facts.allocation.unschedulable_reason};

    for (size_t g = 0; g < node->n_gpus; g++) {
        struct gpu *gpu = &node->gpus[g];
        sample.load = load->gpus[g];
        sample.watts = find_watts(node, gpu, sample.load);
        sample.span_ms = span_ms;
        measure_card(&gpu->meter, &sample);
        sample.span_ms = is_out_of_sight(gpu, sample.load) ? 0 : span_ms;
        if (is_in_service(gpu, &status))
            measure_service(gpu, &sample);
        for (size_t i = 0; i < gpu->n_holders; i++) {
            sample.polled_at = is_scheduled(node, &gpu->holders[i]) ? polled_at : 0;
            measure_holder(recorder, gpu, &gpu->holders[i], &sample);
        }
        sample.polled_at = 0;
        for (size_t i = 0; i < gpu->n_unclaimed; i++)
            measure_holder(recorder, gpu, &gpu->unclaimed[i], &sample);
    }
}

static mono_ns round_length(size_t nodes)
{
    mono_ns length = earliest((mono_ns)nodes * ROUND_PER_NODE, LONGEST_ROUND);
    return length > SHORTEST_ROUND ? length : SHORTEST_ROUND;
}

void recorder_tick(struct recorder *recorder, wall_ms time_of_day, mono_ns now)
{
    recorder->now = now;
    int64_t offset_ms = time_of_day - now / MILLISECOND;
    if (llabs(offset_ms - recorder->offset_ms) > CLOCK_SLACK_MS) {
        recorder->offset_ms = offset_ms;
        recorder->clock_has_jumped = true;
    }
    if (!recorder->step_ms)
        return;

    size_t count = cluster_nodes_unsorted(recorder->alloc->cluster).count;
    if (recorder->next_node >= count) {
        if (!count || now - recorder->round_started_at < round_length(count))
            return;
        recorder->round_started_at = now;
        recorder->next_node = 0;
    }
    mono_ns pause = earliest(PAUSE_PER_NODE, LONGEST_ROUND / (mono_ns)(count + 1));
    size_t due = 1 + (size_t)((now - recorder->round_started_at) / pause);
    struct node_list nodes = cluster_nodes_unsorted(recorder->alloc->cluster);
    for (size_t i = 0;
         i < MOST_NODES_PER_TICK && recorder->next_node < due && recorder->next_node < count; i++)
        record_node(recorder, nodes.items[recorder->next_node++]);
}

void recorder_start(struct recorder *recorder, const struct alloc *alloc, mono_ns step,
                    bool invents_past, wall_ms time_of_day, mono_ns now)
{
    *recorder = (struct recorder){.alloc = alloc,
                                  .step_ms = step / MILLISECOND,
                                  .offset_ms = time_of_day - now / MILLISECOND,
                                  .invents_past = invents_past,
                                  .now = now,
                                  .asked_at = now,
                                  .taken_at = now,
                                  .round_started_at = now,
                                  .next_node = SIZE_MAX};
}

static void record_all(struct recorder *recorder, mono_ns now)
{
    recorder->now = recorder->all_recorded_at = now;
    struct node_list nodes = cluster_nodes_unsorted(recorder->alloc->cluster);
    for (size_t i = 0; i < nodes.count; i++)
        record_node(recorder, nodes.items[i]);
}

void recorder_stop(struct recorder *recorder, mono_ns now)
{
    if (recorder->step_ms)
        record_all(recorder, now);
    recorder->step_ms = 0;
}

void recorder_hurry_node(struct recorder *recorder, struct node *node, mono_ns now)
{
    recorder->now = now;
    if (now - node->meter.recorded_at >= HURRY_REST)
        record_node(recorder, node);
}

uint64_t recorder_hurry_all(struct recorder *recorder, mono_ns now)
{
    size_t count = cluster_nodes_unsorted(recorder->alloc->cluster).count;
    if (count > MOST_NODES_TO_HURRY)
        return (uint64_t)(round_length(count) / MILLISECOND);
    if (now - recorder->all_recorded_at >= (mono_ns)count * HURRY_REST_PER_NODE)
        record_all(recorder, now);
    return (uint64_t)((now - recorder->all_recorded_at) / MILLISECOND);
}

static void note_shifts(const struct recorder *recorder, const struct node *node,
                        struct history_question *question)
{
    for (const struct gpu *gpu = node->gpus; gpu < node->gpus + node->n_gpus; gpu++) {
        for (size_t i = 0; i < gpu->n_unclaimed; i++) {
            const struct holder *use = &gpu->unclaimed[i];
            int64_t shift = use->meter ? meter_offset_ms(use->meter) - recorder->offset_ms : 0;
            if (!shift)
                continue;
            hash_map_put(question->arena, &question->shifts,
                         mean_load_key(use->keys.user, node->name,
                                       device_name(question->arena, gpu->device)),
                         arena_copy(question->arena, &shift, sizeof(shift)));
            question->least_shift = shift < question->least_shift ? shift : question->least_shift;
        }
    }
}

void recorder_add_question(struct recorder *recorder, struct history_question *question)
{
    if (recorder->clock_has_jumped && question->request->query_case == PB__REQUEST__QUERY_IDLE) {
        struct node_list nodes = cluster_nodes_unsorted(recorder->alloc->cluster);
        for (size_t i = 0; i < nodes.count; i++)
            note_shifts(recorder, nodes.items[i], question);
    }
    struct history_batch *batch = recorder_batch(recorder);
    ARENA_APPEND(batch->arena, batch->questions, batch->n_questions, question);
}

struct history_batch *recorder_take_batch(struct recorder *recorder, mono_ns now)
{
    if (recorder->step_ms && now - recorder->asked_at > LONGEST_STALL) {
        recorder_batch(recorder)->follows_stall = true;
        recorder->taken_at = now;
    }
    recorder->asked_at = now;
    if (!recorder->batch ||
        (recorder->step_ms && !recorder->batch->n_questions && now - recorder->taken_at < SECOND))
        return NULL;
    recorder->batch->from = recorder->taken_at / MILLISECOND + recorder->offset_ms;
    recorder->batch->to = now / MILLISECOND + recorder->offset_ms;
    recorder->taken_at = now;
    return TAKE(recorder->batch);
}
