/* Finds the holders whose mean load has been low, for `idle`. The core then judges which of them
 * still hold their GPUs. Each one's time is counted back from its own latest record. */
#include "history/answers.h"
#include "wire/usage.h"

#define LONGEST_LAG_MS 300000 /* Use whose latest record is older than this has ended. */

struct window {
    int64_t place, run, gpu;
    wall_ms first, last;
    struct mean_load sums;
};

struct search {
    struct ledger_scan scan;
    wall_ms now;
    int64_t for_ms;
    struct hash_map by_key;
    struct window **windows;
    size_t n_windows;
};

/* Days are visited from the latest, so a holder's first row has its latest record. */
static bool add_use(void *context, const struct use_row *row)
{
    struct search *search = context;
    struct arena *arena = search->scan.arena;
    uint64_t key = hash_number((uint64_t)row->run, (uint64_t)row->gpu);
    struct window *window = hash_map_get(&search->by_key, key);
    wall_ms last = day_use_last(&row->use)->time;
    if (!window && (row->owner->kind == USE_CAPACITY || llabs(search->now - last) > LONGEST_LAG_MS))
        return true;
    if (!window) {
        window = arena_alloc(arena, sizeof(*window));
        *window = (struct window){row->place, row->run, row->gpu, .first = last, .last = last};
        hash_map_put(arena, &search->by_key, key, window);
        ARENA_APPEND(arena, search->windows, search->n_windows, window);
    }
    struct use_sums sums = day_use_between(&row->use, window->last - search->for_ms, INT64_MAX);
    window->sums.measured_ms += sums.of[SUM_MEASURED_MS];
    window->sums.busy_ms += sums.of[SUM_BUSY_MS];
    window->first = row->use.points->time < window->first ? row->use.points->time : window->first;
    return true;
}

static void keep_if_low(struct search *search, struct window *window,
                        struct history_question *question)
{
    const struct mean_load *sums = &window->sums;
    double below = question->request->idle->below_percent;
    struct run_row run;
    if (window->first > window->last - search->for_ms ||
        100 * (double)sums->busy_ms >= below * (double)sums->measured_ms ||
        !ledger_scan_run(&search->scan, window->run, &run) || run.state != RUN_RUNNING)
        return;
    struct gpu_label gpu = ledger_scan_gpu(
        &search->scan, &(struct use_row){.place = window->place, .gpu = window->gpu});
    uint64_t who = hash_text(0, run.job ? run.job : run.owner->user);
    hash_map_put(question->arena, &question->low_holders, who, NULL);
    hash_map_put(question->arena, &question->mean_loads, mean_load_key(who, gpu.node, gpu.device),
                 &window->sums);
}

void read_idle(struct reading *reading)
{
    struct history_question *question = reading->question;
    const Pb__IdleRequest *request = question->request->idle;
    int64_t for_ms =
        request->has_for_ms ? (int64_t)request->for_ms : USAGE_DEFAULT_IDLE_TIME / MILLISECOND;
    if (for_ms > question->now)
        return;
    struct selection selection = {question->now - for_ms - LONGEST_LAG_MS, .until = INT64_MAX};
    struct search search = {{&reading->ledger, question->arena, &selection, .whole_curves = true},
                            question->now,
                            .for_ms = for_ms};
    struct day_rows days = ledger_scan_days(&search.scan);
    for (size_t i = days.count; i--;)
        ledger_scan_uses(&search.scan, (struct day_rows){&days.items[i], 1}, add_use, &search);
    for (size_t i = 0; i < search.n_windows; i++)
        keep_if_low(&search, search.windows[i], question);
}
