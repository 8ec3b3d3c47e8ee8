#include "core/cluster/gpu.h"

#include "base/text.h"
#include "core/cluster/hash.h"

struct gpu_names gpu_names_of(const struct gpu *gpu)
{
    const Pb__Device *device = gpu->device;
    return (struct gpu_names){gpu->type, device->model, device->profile, device->driver,
                              device->driver_version};
}

uint64_t gpu_names_hash(const struct gpu_names *names)
{
    const char *texts[sizeof(*names) / sizeof(const char *)];
    memcpy(texts, names, sizeof(texts));
    uint64_t hash = 0;
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        hash = hash_text(hash, texts[i]);
    return hash;
}

/* Returns whether it has changed. */
static bool set_text(const char **owned, const char *text)
{
    if (*owned == text || text_equal(*owned, text))
        return false;
    free((char *)*owned);
    *owned = text ? text_clean(xstrdup(text)) : NULL;
    return true;
}

/* Returns whether the keys are affected. */
static bool copy_ids(struct holder *to, const struct holder *from)
{
    bool changed = set_text(&to->job, from->job);
    changed |= set_text(&to->raw_id, from->raw_id);
    changed |= set_text(&to->alt_id, from->alt_id);
    changed |= set_text(&to->user, from->user);
    set_text(&to->name, from->name);
    set_text(&to->account, from->account);
    set_text(&to->partition, from->partition);
    return changed;
}

static bool is_same_holder(const struct holder *a, const struct holder *b)
{
    return a->source == b->source && a->shares == b->shares && a->run_key == b->run_key &&
           text_equal(a->job, b->job);
}

/* Moves the same holder out of the GPU's list, if it is there. Otherwise the result is zeroed.
 * Holders mostly keep their order, so the search starts at `cursor`, after the last one found. */
static struct holder take_holder(struct gpu *gpu, const struct holder *wanted, size_t *cursor)
{
    for (size_t i = 0; i < gpu->n_holders; i++) {
        struct holder *old = &gpu->holders[(*cursor + i) % gpu->n_holders];
        if (is_same_holder(old, wanted)) {
            struct holder taken = *old;
            *old = (struct holder){0};
            *cursor += i + 1;
            return taken;
        }
    }
    return (struct holder){0};
}

/* Gives the GPU one holder for each of `holders`: the same as before, or a zeroed one. */
static void match_holders(struct gpu *gpu, const struct holder *holders, size_t count,
                          const struct node *node, holder_sink *sink)
{
    size_t same = 0;
    while (same < count && same < gpu->n_holders &&
           is_same_holder(&gpu->holders[same], &holders[same]))
        same++;
    if (same == count && same == gpu->n_holders)
        return;

    struct holder *next = count ? xcalloc(count, sizeof(*next)) : NULL;
    for (size_t i = 0, cursor = 0; i < count; i++)
        next[i] = take_holder(gpu, &holders[i], &cursor);
    for (size_t i = 0; i < gpu->n_holders; i++) {
        if (!gpu->holders[i].source)
            continue;
        sink(&(struct holder_record){HOLDER_END, node, gpu, &gpu->holders[i]});
        copy_ids(&gpu->holders[i], &(struct holder){0});
    }
    free(gpu->holders);
    gpu->holders = next;
    gpu->n_holders = count;
}

void gpu_set_holders(struct gpu *gpu, const struct holder *holders, size_t count,
                     const struct node *node, holder_sink *sink)
{
    match_holders(gpu, holders, count, node, sink);
    uint64_t hash = 0;
    for (size_t i = 0; i < count; i++) {
        struct holder *holder = &gpu->holders[i];
        bool starts = !holder->source;
        holder->source = holders[i].source;
        holder->shares = holders[i].shares;
        holder->booking = holders[i].booking;
        holder->has_uid = holders[i].has_uid;
        holder->uid = holders[i].uid;
        holder->started_at = holders[i].started_at;
        holder->run_key = holders[i].run_key;
        holder->claimed_gpus = holders[i].claimed_gpus;
        holder->time_limit = holders[i].time_limit;
        holder->ends_by = holders[i].ends_by;
        holder->suspended = holders[i].suspended;
        if (copy_ids(holder, &holders[i]))
            holder->keys = holder_keys_of(holder);
        if (starts) {
            gpu->pace = (struct gpu_pace){0};
            sink(&(struct holder_record){HOLDER_START, node, gpu, holder});
        }
        const uint64_t shown[] = {holder->shares, holder->keys.job, holder->keys.raw_id,
                                  holder->keys.user};
        hash = hash_bytes(hash, shown, sizeof(shown));
    }
    gpu->details.holders_hash = hash;
}

bool gpu_holder_owns_process(const struct gpu *gpu, const Pb__Process *process)
{
    for (size_t i = 0; i < gpu->n_holders; i++)
        if (holder_owns_process(&gpu->holders[i], process))
            return true;
    return false;
}

static double part_held(const struct gpu *gpu, uint64_t shares, uint64_t booked_bytes)
{
    uint64_t part = booked_bytes ? gpu_part(booked_bytes, gpu->facts.memory_bytes)
                    : shares     ? gpu_part(shares, gpu->facts.shares)
                                 : 0;
    return (double)part / WHOLE_GPU;
}

double gpu_part_of(const struct gpu *gpu, const struct holder *holder)
{
    if (!holder->source->is_unclaimed)
        return holder->shares ? part_held(gpu, holder->shares, holder->booking.bytes) : 1;
    double held = part_held(gpu, gpu->facts.shares_used, gpu->facts.booked_bytes);
    return gpu->facts.held_whole ? 0 : (1 - held) / (double)gpu->n_unclaimed;
}

/* A condition or compute mode that this version does not know is taken to forbid computing. */
static Pb__Reason find_condition(const Pb__GpuLoad *load)
{
    if (load->condition)
        return PB_KNOWN(reason, load->condition) ? load->condition : PB__REASON__REASON_UNUSABLE;
    bool computes = load->compute_mode == PB__COMPUTE_MODE__COMPUTE_MODE_UNSPECIFIED ||
                    load->compute_mode == PB__COMPUTE_MODE__COMPUTE_MODE_DEFAULT ||
                    load->compute_mode == PB__COMPUTE_MODE__COMPUTE_MODE_EXCLUSIVE;
    return computes ? PB__REASON__REASON_UNSPECIFIED : PB__REASON__REASON_UNUSABLE;
}

bool gpu_take_condition(struct gpu *gpu, const Pb__GpuLoad *load, mono_ns sampled_at)
{
    Pb__Reason condition = find_condition(load);
    gpu->facts.exclusive = load->compute_mode == PB__COMPUTE_MODE__COMPUTE_MODE_EXCLUSIVE;
    if (condition == gpu->facts.condition)
        return false;
    gpu->facts.condition = condition;
    gpu->condition_since = sampled_at;
    return true;
}

bool gpu_is_held_for_its_use(const struct gpu *gpu)
{
    return gpu_is_held(gpu) && !(gpu->facts.booked_bytes && gpu->n_unclaimed);
}
