/* Finds the holders whose mean load has been low, for `idle`. The core then judges which of them
 * still hold their GPUs. Each one's time is counted back from its own latest record, whose date
 * need not be today's if the wall clock has jumped. */
#include "history/answers.h"
#include "history/calendar.h"
#include "wire/usage.h"

#define LONGEST_LAG_MS                                                                             \
    300000           /* Unclaimed use whose latest record is older than this has ended.            \
                      */
#define SPARE_DAYS 2 /* For the part of a day, and for a day that has only 23 hours. */

struct window {
    uint64_t key; /* Its mean_load_key. */
    wall_ms first, last;
    struct mean_load sums;
};

struct search {
    struct ledger_scan scan;
    struct history_question *question;
    int64_t for_ms;

    uint64_t who; /* The hash of the job or user of the run that is being read. */
    struct hash_map by_key;
    struct window **windows;
    size_t n_windows;
};

/* Unclaimed use is one endless run, so what it has from other times must be told from what goes on
 * now. Returns INT64_MIN for a row that has nothing of that. */
static wall_ms find_end(const struct search *search, const struct use_row *row, uint64_t key)
{
    wall_ms last = day_use_last(&row->use)->time;
    if (row->owner->kind != USE_UNCLAIMED)
        return last;
    const int64_t *shift = hash_map_get(&search->question->shifts, key);
    wall_ms now = search->question->now + (shift ? *shift : 0);
    return row->use.points->time >= now || last < now - LONGEST_LAG_MS ? INT64_MIN
           : last < now                                                ? last
                                                                       : now;
}

/* Days are visited from the latest, so a holder's first row has its latest record. */
static bool add_use(void *context, const struct use_row *row)
{
    struct search *search = context;
    struct arena *arena = search->scan.arena;
    struct gpu_label gpu = ledger_scan_gpu(&search->scan, row);
    uint64_t key = mean_load_key(search->who, gpu.node, gpu.device);
    struct window *window = hash_map_get(&search->by_key, key);
    if (!window) {
        wall_ms last = find_end(search, row, key);
        if (last == INT64_MIN)
            return true;
        window = arena_alloc(arena, sizeof(*window));
        *window = (struct window){key, .first = last, .last = last};
        hash_map_put(arena, &search->by_key, key, window);
        ARENA_APPEND(arena, search->windows, search->n_windows, window);
    }
    struct use_sums sums = day_use_between(&row->use, window->last - search->for_ms, window->last);
    window->sums.measured_ms += sums.of[SUM_MEASURED_MS];
    window->sums.busy_ms += sums.of[SUM_BUSY_MS];
    window->first = row->use.points->time < window->first ? row->use.points->time : window->first;
    return true;
}

static void keep_if_low(struct search *search, struct window *window)
{
    struct history_question *question = search->question;
    const struct mean_load *sums = &window->sums;
    double below = question->request->idle->below_percent;
    if (window->first > window->last - search->for_ms ||
        100 * (double)sums->busy_ms >= below * (double)sums->measured_ms)
        return;
    hash_map_put(question->arena, &question->low_holders, search->who, NULL);
    hash_map_put(question->arena, &question->mean_loads, window->key, &window->sums);
}

void read_idle(struct reading *reading)
{
    struct history_question *question = reading->question;
    const Pb__IdleRequest *request = question->request->idle;
    int64_t for_ms =
        request->has_for_ms ? (int64_t)request->for_ms : USAGE_DEFAULT_IDLE_TIME / MILLISECOND;
    if (!reading_is_current(reading) || for_ms < 0 || for_ms > question->now)
        return;
    struct history_file *file = &reading->ledger;
    struct selection selection = {INT64_MIN, .until = INT64_MAX};
    struct search search = {
        {file, question->arena, &selection, .whole_curves = true}, question, .for_ms = for_ms};
    int64_t today = calendar_day_of(question->now + question->least_shift).number;
    /* Of two runs with one id, only the later can still hold its GPUs. */
    struct hash_map seen = {0};
    sqlite3_stmt *run = SQL(
        file,
        "SELECT run.id, job, user, last_day, kind FROM run INDEXED BY run_running "
        "CROSS JOIN owner ON owner.id = owner WHERE state = 0 AND kind != ? ORDER BY run.id DESC",
        SQL_NUMBER(USE_CAPACITY));
    while (sql_next(file, run)) {
        bool unclaimed = sqlite3_column_int(run, 4) == USE_UNCLAIMED;
        search.who = hash_text(0, sql_column_text(question->arena, run, unclaimed ? 2 : 1));
        if (!unclaimed && !hash_map_put(question->arena, &seen, search.who, NULL))
            continue;
        int64_t last_day = unclaimed ? today : sqlite3_column_int64(run, 3);
        size_t first = search.n_windows;
        ledger_scan_latest_uses(&search.scan, sqlite3_column_int64(run, 0),
                                last_day - for_ms / MS_PER_DAY - SPARE_DAYS, add_use, &search);
        for (size_t i = first; i < search.n_windows; i++)
            keep_if_low(&search, search.windows[i]);
    }
}
