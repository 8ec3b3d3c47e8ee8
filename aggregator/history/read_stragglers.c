/* Names the stragglers of a job that has ended, by its GPUs' mean clocks and by the log of faults.
 */
#include "base/text.h"
#include "history/answers.h"
#include "history/fault_file.h"

#define MOST_CAUSES 1000 /* Of one node. */

struct causes {
    Pb__LoggedFault **items;
    size_t count;
};

static struct causes find_causes(struct history_file *log, const struct job_summary *summary,
                                 const char *node)
{
    struct causes causes = {0};
    struct fault_row row = {.time = INT64_MIN};
    sqlite3_stmt *rows = fault_file_select(log, node, summary->start, summary->end, row);
    for (size_t i = 0; i < MOST_CAUSES && fault_file_next(log, rows, summary->arena, &row); i++)
        if (straggler_is_cause(row.fault->code) && row.fault->message)
            ARENA_APPEND(summary->arena, causes.items, causes.count, row.fault);
    return causes;
}

static struct runner *list_runners(const struct job_summary *summary)
{
    struct runner *runners = arena_alloc(summary->arena, summary->n_gpus * sizeof(*runners));
    for (size_t i = 0; i < summary->n_gpus; i++) {
        const struct job_gpu *gpu = summary->gpus[i];
        /* A GPU that worked little may have lowered its clock to save power. */
        bool worked = gpu->card.clock_ms && !gpu->shares &&
                      2 * gpu->sums.of[SUM_BUSY_MS] >= gpu->card.clock_ms;
        uint64_t clock =
            worked ? (gpu->card.clock_mhz_ms + gpu->card.clock_ms / 2) / gpu->card.clock_ms : 0;
        runners[i].team = hash_text(0, gpu->label.type);
        runners[i].clock_mhz = clock < UINT16_MAX ? (uint16_t)clock : 0;
    }
    return runners;
}

static void check_gpu(struct arena *arena, const struct job_gpu *gpu, const struct laggard *laggard,
                      struct causes causes, Pb__JobOutput *reply)
{
    const char *id = arena_concat(arena, gpu->label.node, "/", gpu->label.device);
    Pb__Straggler *straggler = straggler_new(arena, id, gpu->label.index);
    if (laggard)
        straggler_say_slow(arena, straggler, laggard, "ran");
    for (size_t i = 0; i < causes.count; i++)
        if (text_equal(causes.items[i]->gpu, id) &&
            !strstr(straggler->message, causes.items[i]->message))
            straggler_say(arena, straggler, causes.items[i]->code, "%s", causes.items[i]->message);
    if (laggard && !straggler->cause && gpu->card.power_ms)
        straggler_say(arena, straggler, NULL, "it drew %.0f W, and no fault is logged for it",
                      (double)gpu->card.watt_ms / (double)gpu->card.power_ms);
    if (laggard || straggler->cause)
        straggler_add(arena, reply, straggler);
}

static void check_adapters(struct arena *arena, struct causes causes, Pb__JobOutput *reply)
{
    for (size_t i = 0; i < causes.count; i++) {
        const Pb__LoggedFault *fault = causes.items[i];
        if (!fault->adapter)
            continue;
        Pb__Straggler *straggler = PB_NEW(arena, straggler);
        straggler->node = fault->node;
        straggler->message = arena_concat(arena, fault->node, " adapter ", fault->adapter);
        straggler_say(arena, straggler, fault->code, "%s", fault->message);
        straggler_add(arena, reply, straggler);
    }
}

void read_stragglers(struct reading *reading, const struct job_summary *summary,
                     Pb__JobOutput *reply)
{
    /* Without the log, the job is still answered, only with no causes. */
    struct history_file log = {0};
    history_file_open_to_read(&log, reading->folder, &fault_format, &reading->question->abandoned);

    struct job_gpu *const *gpus = summary->gpus;
    size_t count = summary->n_gpus;
    const struct runner *runners = list_runners(summary);
    struct laggards laggards = laggards_find(summary->arena, runners, count);
    bool spans_nodes = !text_equal(gpus[0]->label.node, gpus[count - 1]->label.node);
    for (size_t i = 0, next = 0; i < count && !reply->more_stragglers;) {
        const char *node = gpus[i]->label.node;
        struct causes causes = find_causes(&log, summary, node);
        for (; i < count && text_equal(gpus[i]->label.node, node); i++) {
            bool lags = next < laggards.count && laggards.items[next].runner == &runners[i];
            if (lags || causes.count)
                check_gpu(summary->arena, gpus[i], lags ? &laggards.items[next++] : NULL, causes,
                          reply);
        }
        if (spans_nodes)
            check_adapters(summary->arena, causes, reply);
    }
    history_file_close(&log);
}
