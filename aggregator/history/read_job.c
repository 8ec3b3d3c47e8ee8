/* Adds a job's past to what the cluster says of it, or answers for a job that has ended. */
#include "base/text.h"
#include "history/answers.h"
#include "history/calendar.h"

#define MAX_EARLIER 16

static bool widen_span(void *context, const struct use_row *row)
{
    struct job_summary *summary = context;
    wall_ms last = day_use_last(&row->use)->time;
    summary->end = last > summary->end ? last : summary->end;
    return true;
}

struct summing {
    struct ledger_scan *scan;
    struct job_summary *summary;
};

static bool add_use(void *context, const struct use_row *row)
{
    const struct summing *summing = context;
    struct gpu_label label = ledger_scan_gpu(summing->scan, row);
    job_summary_add(summing->summary, &label, &row->use);
    return true;
}

static struct job_summary sum_up(struct ledger_scan *scan, struct run_rows runs)
{
    struct job_summary summary = {scan->arena, .start = runs.items->start,
                                  .end = runs.items->start};
    scan->whole_curves = false;
    for (const struct run_row *run = runs.items; run < runs.items + runs.count; run++) {
        summary.start = run->start < summary.start ? run->start : summary.start;
        summary.end = run->end > summary.end ? run->end : summary.end;
        if (run->state != RUN_ENDED)
            ledger_scan_uses_of_run(scan, run->id, widen_span, &summary);
    }
    scan->whole_curves = true;
    for (const struct run_row *run = runs.items; run < runs.items + runs.count; run++)
        ledger_scan_uses_of_run(scan, run->id, add_use, &(struct summing){scan, &summary});
    return summary;
}

static void describe_span(const struct job_summary *summary, Pb__Usage *total)
{
    job_summary_describe(summary, total);
    total->start_time = calendar_format_time(summary->arena, summary->start);
    PB_SET(total, elapsed_ms, (uint64_t)(summary->end - summary->start));
}

static bool all_ended(struct run_rows runs)
{
    for (size_t i = 0; i < runs.count; i++)
        if (runs.items[i].state != RUN_ENDED)
            return false;
    return true;
}

/* What the scheduler has said of the job stays. */
static void describe_ended(const struct job_summary *summary, struct run_rows runs, const char *id,
                           Pb__Usage *total)
{
    const struct run_row *run = runs.items;
    total->job = (char *)text_or(total->job, id);
    total->state = "ended";
    total->user = (char *)run->owner->user;
    total->name = (char *)text_or(total->name, run->name);
    total->account = (char *)text_or(total->account, run->owner->account);
    total->partition = (char *)text_or(total->partition, run->owner->partition);
    total->end_time =
        (char *)text_or(total->end_time, calendar_format_time(summary->arena, summary->end));
    total->has_simulated = total->simulated = run->owner->simulated;
    total->has_end_unseen = total->end_unseen = !all_ended(runs);
    PB_SET(total, jobs, (uint32_t)runs.count);
    job_summary_describe_holding(summary, total);
}

/* Moves the runs that make up the job as it is now out of `all`: the latest of each of its tasks.
 */
static struct run_rows take_latest(struct arena *arena, struct run_rows *all, const Pb__Usage *live)
{
    struct run_rows latest = {0}, rest = {0};
    struct hash_map tasks = {0};
    const struct run_row *leader = all->items;
    bool has_tasks = strpbrk(leader->job, "_+") != NULL;
    /* A job that waits has no use yet, unless it is an array of which some tasks are done. */
    bool current = !live || (text_equal(live->user, leader->owner->user) &&
                             (has_tasks || text_equal(live->state, "ended") ||
                              (text_equal(live->state, "running") && leader->state != RUN_ENDED)));
    for (const struct run_row *run = all->items; run < all->items + all->count; run++) {
        if (current && text_equal(run->owner->user, leader->owner->user) &&
            run->owner->simulated == leader->owner->simulated &&
            (strpbrk(run->job, "_+") != NULL) == has_tasks &&
            hash_map_put(arena, &tasks, hash_text(0, run->job), NULL))
            ARENA_APPEND(arena, latest.items, latest.count, *run);
        else
            ARENA_APPEND(arena, rest.items, rest.count, *run);
    }
    *all = rest;
    return latest;
}

static void add_earlier(struct ledger_scan *scan, struct run_rows runs, Pb__JobOutput *reply)
{
    for (size_t i = 0; i < runs.count && i < MAX_EARLIER; i++) {
        struct run_rows one = {&runs.items[i], 1};
        struct job_summary summary = sum_up(scan, one);
        if (!summary.n_gpus)
            continue;
        Pb__Usage *usage = PB_NEW(scan->arena, usage);
        describe_span(&summary, usage);
        describe_ended(&summary, one, one.items->job, usage);
        PB_ADD(scan->arena, reply, earlier, usage);
    }
}

void read_job(struct reading *reading)
{
    struct history_question *question = reading->question;
    const Pb__JobRequest *request = question->request->job;
    struct arena *arena = question->arena;
    struct selection selection;
    if (!selection_read(question, request->filter, NULL, NULL, 0, &selection, &question->err))
        return;
    selection.since = INT64_MIN;
    selection_keep_to_caller(&selection, question);
    struct ledger_scan scan = {&reading->ledger, arena, .selection = &selection};
    struct run_rows runs = ledger_scan_runs_named(&scan, request->id);
    /* Only a job whose end is in the ledger can have lost nothing since. */
    bool runs_now = question->reply->answer_case == PB__REPLY__ANSWER_JOB &&
                    text_equal(question->reply->job->total->state, "running");
    if (((!runs.count || runs_now || runs.items->state == RUN_RUNNING) &&
         !reading_is_current(reading)) ||
        !runs.count)
        return;

    Pb__JobOutput *reply =
        question->reply->answer_case == PB__REPLY__ANSWER_JOB ? question->reply->job : NULL;
    struct run_rows latest = take_latest(arena, &runs, reply ? reply->total : NULL);
    struct job_summary summary = latest.count ? sum_up(&scan, latest) : (struct job_summary){0};
    if (!reply && (!summary.n_gpus || !(question->job_is_gone || all_ended(latest))))
        return;
    bool ended = !reply || text_equal(reply->total->state, "ended");
    if (!reply) {
        question->reply->answer_case = PB__REPLY__ANSWER_JOB;
        reply = question->reply->job = PB_NEW(arena, job_output);
        reply->total = PB_NEW(arena, usage);
    }
    if (summary.n_gpus) {
        describe_span(&summary, reply->total);
        if (ended)
            describe_ended(&summary, latest, request->id, reply->total);
        job_summary_fill(&summary, ended, reply);
        if (ended && latest.count == 1)
            read_stragglers(reading, &summary, reply);
    }
    add_earlier(&scan, runs, reply);
}
