#include "core/usage/recent_load.h"

#include "core/cluster/node.h"
#include "wire/load.h"

#define RECENT_MINUTES 10

/* The samples of one minute of the monotonic clock. */
struct bucket {
    uint32_t minute;
    uint32_t tenths, count; /* The sum of their loads in tenths of a percent, and their number. */
    uint32_t missed; /* Those in which the card was busy, and a claim's part of that unknown. */
};

struct recent_load {
    struct bucket buckets[RECENT_MINUTES];
};

static void add_sample(const struct holder_record *record, uint32_t minute)
{
    const struct holder *holder = record->holder;
    struct bucket *bucket = &holder->recent->buckets[minute % RECENT_MINUTES];
    if (bucket->minute != minute)
        *bucket = (struct bucket){.minute = minute};
    if (holder->has_busy_percent) {
        bucket->tenths += (uint32_t)(holder->busy_percent * 10);
        bucket->count++;
    } else if (holder->source->is_claim || holder->source->is_unclaimed) {
        bucket->missed += record->gpu->busy_percent > 0 || !record->gpu->facts.use.has_busy_percent;
    }
}

static void update_mean(struct holder *holder, uint32_t minute)
{
    uint64_t tenths = 0, count = 0, missed = 0;
    for (size_t i = 0; i < RECENT_MINUTES; i++) {
        const struct bucket *bucket = &holder->recent->buckets[i];
        if (bucket->minute + RECENT_MINUTES > minute) {
            tenths += bucket->tenths;
            count += bucket->count;
            missed += bucket->missed;
        }
    }
    holder->recent_busy_percent =
        count ? load_round_percent((double)tenths / 10 / (double)count) : 0;
    /* The samples that are known must not pass for the whole, least of all if they are idle. */
    holder->has_recent_busy_percent =
        count > missed && (missed == 0 || holder->recent_busy_percent >= 1);
}

void recent_load_take_record(const struct holder_record *record)
{
    struct holder *holder = record->holder;
    if (record->kind == HOLDER_START) {
        holder->recent = xcalloc(1, sizeof(*holder->recent));
    } else if (record->kind == HOLDER_END) {
        free(TAKE(holder->recent));
    } else if (record->node->sampled_at >= 0) {
        uint32_t minute = (uint32_t)(record->node->sampled_at / MINUTE);
        add_sample(record, minute);
        update_mean(holder, minute);
    }
}
