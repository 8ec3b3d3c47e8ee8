/* The history's files and sums, with made-up records and no thread. */
#include "unit.h"

#include "base/file.h"
#include "base/text.h"
#include "history/calendar.h"
#include "history/reader.h"
#include "history/writer.h"
#include "wire/fields.h"

#include <math.h>
#include <sys/stat.h>
#include <time.h>

#define HOUR_MS ((wall_ms)3600000)
#define NOW ((wall_ms)1775747832345) /* 9 April 2026, after Berlin's clocks went forward. */

static const struct history_options defaults = {true, 5 * MINUTE, 400 * DAY, 90 * DAY, 20 * GIB, 0};
static char *folder;
static struct history_writer *writer;

static int open_history(void **state)
{
    struct error err;
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    tzset();
    folder = file_make_temp_folder(&err);
    writer = history_writer_new(folder, &defaults);
    return open_arena(state);
}

static int close_history(void **state)
{
    history_writer_free(writer);
    file_remove_temp_folder(folder);
    return close_arena(state);
}

static void restart(struct history_options options)
{
    history_writer_free(writer);
    writer = history_writer_new(folder, &options);
}

/* `fields` is like "report.since=1d report.by=job". */
static Pb__Reply *ask(const char *fields)
{
    struct error err, damage;
    Pb__Request *request = PB_NEW(arena, request);
    struct strings words = strings_split(arena, fields, " =");
    for (size_t i = 0; i < words.count; i += 2)
        if (!message_set(arena, &request->base, words.items[i], words.items[i + 1], &err))
            fail_msg("%s", err.message);
    struct history_question question = {arena, request, .now = NOW, .job_is_gone = true};
    if (request->query_case == PB__REQUEST__QUERY_JOB)
        question.reply = answer_error(arena, &(struct error){ERR_ABSENT, "it holds no GPU"});
    history_read(history_writer_folder(writer), defaults.step, &question, &damage);
    if (question.err.code)
        fail_msg("%s", question.err.message);
    return question.reply;
}

static struct simulated_node make_node(int number)
{
    struct simulated_node node = {.time = NOW};
    for (int i = 0; i < 4; i++)
        ARENA_APPEND(
            arena, node.gpus, node.n_gpus,
            (struct simulated_gpu){.label = {arena_printf(arena, "n%d", number),
                                             arena_printf(arena, "0000:0%d:00.0", i),
                                             (number + i / 3) % 2 ? "a100" : "h100", i, 80 * GIB}});
    return node;
}

struct expected {
    double hours, busy_hours;
    size_t jobs;
};

/* Straight from the records, each of which is even over its time. */
static struct expected add_up(struct history_batch **batches, size_t count, wall_ms since,
                              wall_ms until)
{
    struct expected sum = {0};
    struct hash_map jobs = {0};
    for (size_t b = 0; b < count; b++) {
        for (size_t i = 0; i < batches[b]->n_records; i++) {
            const struct use_record *record = &batches[b]->records[i];
            double ms =
                fmin((double)record->to, (double)until) - fmax((double)record->from, (double)since);
            if (!record->job || ms <= 0)
                continue;
            sum.hours += ms / MS_PER_HOUR;
            sum.busy_hours += ms / (double)(record->to - record->from) *
                              (double)record->sums.of[SUM_BUSY_MS] / MS_PER_HOUR;
            sum.jobs += hash_map_put(arena, &jobs, record->run_key, NULL);
        }
    }
    return sum;
}

static void check_grouping(const char *period, const char *by, struct expected expected)
{
    const Pb__ReportReply *reply = ask(arena_printf(arena, "%s report.by=%s", period, by))->report;
    double hours = 0, busy_hours = 0, idle_hours = 0, kwh = 0;
    size_t jobs = 0;
    for (size_t i = 0; i < reply->n_rows; i++) {
        hours += reply->rows[i]->gpu_hours;
        busy_hours += reply->rows[i]->busy_hours;
        idle_hours += reply->rows[i]->idle_hours;
        kwh += reply->rows[i]->energy_kwh;
        jobs += reply->rows[i]->jobs;
        assert_true(reply->rows[i]->simulated);
    }
    assert_true(fabs(hours - expected.hours) < 1e-3 &&
                fabs(busy_hours - expected.busy_hours) < 1e-3);
    assert_true(fabs(hours - reply->total->gpu_hours) < 1e-6);
    assert_true(fabs(idle_hours - reply->total->idle_hours) < 1e-6);
    assert_true(fabs(kwh - reply->total->energy_kwh) < 1e-6);
    assert_int_equal(reply->total->jobs, expected.jobs);
    /* A job can be on several days and types, but here it has one node. */
    if (strstr(by, "day") || strstr(by, "type"))
        assert_true(jobs >= expected.jobs);
    else
        assert_int_equal(jobs, expected.jobs);
}

TEST(a_simulated_month_adds_up_the_same_however_it_is_grouped_and_cut)
{
    struct history_batch *batches[4];
    for (int i = 0; i < 4; i++) {
        struct simulated_node node = make_node(i);
        batches[i] =
            simulated_past(&node, (struct past_shape){31 * MS_PER_DAY, 0, DEMO_PAST_JOB_MS, 9});
        history_writer_store(writer, batches[i]);
    }
    const char *groupings[] = {"user", "account", "day",      "partition",   "type",
                               "node", "job",     "user,day", "node,account"};
    uint64_t seed = 1;
    for (int round = 0; round < 5; round++) {
        wall_ms since =
            (NOW / 1000 - (round ? 1 + random_below(&seed, 30 * 86400) : 40 * 86400)) * 1000;
        wall_ms until = round ? since + 1000 * (wall_ms)(1 + random_below(&seed, 86400U << round))
                              : NOW + HOUR_MS;
        const char *period =
            arena_printf(arena, "report.since=%s report.until=%s",
                         calendar_format_time(arena, since), calendar_format_time(arena, until));
        struct expected expected = add_up(batches, 4, since, until);
        assert_true(round || (expected.jobs > 400 && expected.hours > 5000));
        for (size_t i = 0; i < ARRAY_LEN(groupings); i++)
            check_grouping(period, groupings[i], expected);
    }

    /* 29 March has 23 hours there, and starts at 23:00 in UTC. */
    const Pb__ReportReply *day =
        ask("report.since=2026-03-29 report.until=2026-03-30 report.by=day")->report;
    assert_int_equal(day->n_rows, 1);
    assert_string_equal(day->rows[0]->day, "2026-03-29");
    assert_string_equal(day->since, "2026-03-28T23:00:00Z");
    assert_true(fabs(day->rows[0]->capacity_hours - 16 * 23) < 1e-3);
    assert_true(fabs(day->rows[0]->held_percent - 100 * day->rows[0]->gpu_hours / (16 * 23)) < 0.1);
    for (int i = 0; i < 4; i++)
        arena_free(batches[i]->arena);
}

/* A job on one GPU, from `from` to `to` hours before now, which had run for `age` hours. */
static struct use_record job(const char *id, uint64_t run_key, double age, double from, double to,
                             int percent)
{
    uint64_t span = (uint64_t)((from - to) * MS_PER_HOUR);
    return (struct use_record){
        .owner = {USE_JOB, .user = "user1"},
        .job = id,
        .run_key = run_key,
        .gpu = {"n1", "0000:01:00.0", "a100", 0, 80 * GIB},
        .part = 1,
        .from = NOW - (wall_ms)(from * MS_PER_HOUR),
        .to = NOW - (wall_ms)(to * MS_PER_HOUR),
        .age_ms = (int64_t)(age * MS_PER_HOUR),
        .first = true,
        .sums = {{span, span, span, span * (uint64_t)percent / 100, percent ? 0 : span, 0}}};
}

static void store(struct use_record record, enum run_state state)
{
    record.state = state;
    history_writer_store(writer, &(struct history_batch){.records = &record, .n_records = 1});
    assert_string_equal(history_writer_health(writer).failure, "");
}

static void check_hours(const Pb__Usage *total, double held, double measured)
{
    assert_float_equal(total->gpu_hours, held, 1e-5);
    assert_float_equal(total->measured_hours, measured, 1e-5);
}

TEST(time_that_nobody_saw_is_held_but_not_measured_and_never_counts_twice)
{
    for (uint64_t key = 0; key < 2; key++) {
        const char *id = key ? "17" : "18";
        store(job(id, key, 30, 20, 19, 80), RUN_RUNNING); /* It started before the aggregator. */
        restart(defaults);
        store(job(id, key, 34, 16, 15, 40), RUN_RUNNING);
        restart(defaults);
        const Pb__JobOutput *reply = ask(arena_printf(arena, "job.id=%s", id))->job;
        check_hours(reply->total, 35, 2);
        assert_float_equal(reply->total->mean_busy_percent, 60, 0);
        assert_true(reply->total->end_unseen && !reply->n_earlier && !reply->n_advice);
        assert_true(reply->busy_percents[0] == -1 && reply->busy_percents[31] == 40);
    }
    assert_float_equal(ask("report.since=18h")->report->total->gpu_hours, 6, 1e-5);
}

TEST(an_id_that_comes_again_is_another_run)
{
    store(job("17", 5, 0, 50, 49, 10), RUN_ENDED);
    store(job("17", 6, 0, 49, 47, 20), RUN_RUNNING); /* It was requeued at once. */
    restart(defaults);
    struct use_record other = job("17", 7, 0.5, 4, 1, 30);
    other.owner.user = "user2";
    store(other, RUN_ENDED);
    store(job("170", 8, 0, 9, 8, 0), RUN_ENDED);

    const Pb__JobOutput *reply = ask("job.id=17")->job;
    check_hours(reply->total, 3.5, 3);
    assert_string_equal(reply->total->user, "user2");
    assert_int_equal(reply->n_earlier, 2);
    check_hours(reply->earlier[0], 2, 2);
    check_hours(reply->earlier[1], 1, 1);
    assert_int_equal(ask("report.by=job report.filter.jobs=17")->report->n_rows, 3);

    store(job("20_1", 9, 0, 3, 2, 50), RUN_ENDED);
    store(job("20_2", 9, 0, 2, 1, 100), RUN_ENDED);
    check_hours(ask("job.id=20")->job->total, 2, 2);
    check_hours(ask("job.id=20_2")->job->total, 1, 1);
}

TEST(a_name_that_is_learned_late_is_kept)
{
    store(job("ns/pod", 5, 0, 3, 2, 10), RUN_RUNNING);
    struct use_record named = job("ns/pod", 5, 1, 2, 1, 10);
    named.name = "app";
    store(named, RUN_RUNNING);
    assert_string_equal(text_or(ask("report.by=job")->report->rows[0]->name, ""), "app");
}

TEST(a_clock_that_jumps_moves_time_but_adds_none_and_expires_nothing)
{
    const double jumps[] = {0, -24 * 3650, 0, 0.5, 24 * 500, 0};
    for (size_t i = 0; i < ARRAY_LEN(jumps); i++) {
        double from = 10 - (double)i + jumps[i];
        store(job("17", 5, (double)i, from, from - 1, 50), RUN_RUNNING);
        while (history_writer_tidy(writer, NOW - (wall_ms)(jumps[i] * MS_PER_HOUR)))
            continue;
        restart(defaults);
    }
    check_hours(ask("job.id=17")->job->total, 6, 6);
    const Pb__ReportRow *total = ask("report.since=1000d")->report->total;
    assert_float_equal(total->gpu_hours, 6, 1e-5);
    assert_float_equal(total->busy_hours, 3, 1e-5);
}

static uint64_t size_on_disk(const char *name)
{
    struct stat status;
    assert_int_equal(stat(arena_printf(arena, "%s/history/%s", folder, name), &status), 0);
    return (uint64_t)status.st_size;
}

static size_t count_points(void)
{
    const Pb__HistoryReply *reply = ask("history.since=40d history.filter.nodes=n0")->history;
    return reply->n_series ? reply->series[0]->n_points : 0;
}

static void tidy_with(struct history_options options)
{
    restart(options);
    while (history_writer_tidy(writer, NOW))
        continue;
    restart(options); /* That folds the logs into the files. */
}

TEST(old_data_expires_and_series_make_way_before_jobs)
{
    struct history_options options = defaults;
    options.simulated_past = 30 * DAY;
    restart(options);
    struct simulated_node nodes[4];
    for (int i = 0; i < 4; i++)
        nodes[i] = make_node(i);
    for (int again = 0; again < 2; again++)
        history_writer_store(writer, &(struct history_batch){.new_nodes = nodes, .n_new_nodes = 4});
    assert_int_equal(count_points(), 30 * 288);
    double hours = ask("report.since=10d")->report->total->gpu_hours;
    assert_true(hours > 1000 && hours < 16 * 240);

    options.keep = 20 * DAY;
    options.keep_series = 15 * DAY;
    tidy_with(options);
    assert_int_equal(ask("report.since=40d report.by=day")->report->n_rows, 21);
    assert_in_range(count_points(), 15 * 288, 16 * 288);

    options.max_bytes = size_on_disk("ledger.db") + size_on_disk("series.db") * 2 / 3;
    tidy_with(options);
    assert_true(size_on_disk("ledger.db") + size_on_disk("series.db") <= options.max_bytes);
    assert_in_range(count_points(), 288, 12 * 288);
    assert_int_equal(ask("report.since=40d report.by=day")->report->n_rows, 21);

    options.max_bytes = size_on_disk("ledger.db");
    tidy_with(options);
    assert_true(size_on_disk("ledger.db") + size_on_disk("series.db") <= options.max_bytes);
    assert_in_range(ask("report.since=40d report.by=day")->report->n_rows, 2, 20);

    options.max_bytes = 1;
    restart(options);
    while (history_writer_tidy(writer, NOW))
        continue;
    assert_contains(history_writer_health(writer).failure, "max_size");
    assert_int_equal(ask("report.since=40d report.by=day")->report->n_rows, 1);
}

TEST(a_curve_keeps_its_totals_and_the_moment_when_work_stopped)
{
    uint64_t seed = 7, busy = 0;
    struct day_use use = {0};
    uint8_t buffer[DAY_USE_MAX_BYTES];
    for (wall_ms from = 0; from < MS_PER_DAY; from += 45000) {
        uint64_t more = from < 15 * HOUR_MS ? 450 * (uint64_t)(70 + random_below(&seed, 30))
                                            : random_below(&seed, 900);
        busy += more;
        day_use_add(&use, from, from + 45000,
                    &(struct use_sums){{45000, 45000, 45000, more, 0, 9000}});
        assert_true(day_use_decode(day_use_encode(&use, buffer), WHOLE_CURVE, &use));
    }
    assert_int_equal(day_use_last(&use)->sums.of[SUM_BUSY_MS], busy);
    for (wall_ms hours = 1; hours < 24; hours++) {
        struct use_sums sums = day_use_between(&use, MS_PER_DAY - hours * HOUR_MS, INT64_MAX);
        double percent = 100 * (double)sums.of[SUM_BUSY_MS] / (double)(hours * HOUR_MS);
        assert_in_range(sums.of[SUM_HELD_MS], hours * HOUR_MS, hours * HOUR_MS + 1);
        assert_float_equal(percent,
                           hours <= 9 ? 1 : (9 + 84.5 * (double)(hours - 9)) / (double)hours, 1);
    }

    /* Whatever becomes of the bytes, they are refused or give a curve that only rises. */
    for (int round = 0; round < 20000; round++) {
        struct bytes bytes = day_use_encode(&use, buffer);
        struct day_use damaged;
        buffer[random_below(&seed, (uint32_t)bytes.size)] = (uint8_t)random_below(&seed, 256);
        if (day_use_decode(bytes, WHOLE_CURVE, &damaged))
            assert_true(day_use_between(&damaged, HOUR_MS, 20 * HOUR_MS).of[SUM_BUSY_MS] <=
                        day_use_last(&damaged)->sums.of[SUM_BUSY_MS]);
    }
}

TEST(times_are_read_as_people_write_them)
{
    const char *good[][2] = {{"36h", "2026-04-08T03:17:12Z"},
                             {"2026-01-05", "2026-01-04T23:00:00Z"},
                             {"2026-07-05 14:30", "2026-07-05T12:30:00Z"},
                             {"2026-07-05T14:30:09Z", "2026-07-05T14:30:09Z"},
                             {"2026-07-05T14:30:09.250-07:00", "2026-07-05T21:30:09Z"}};
    const char *bad[] = {"",           "7",           "-1d",         "2026-02-30",
                         "2026-13-01", "2026-01-05T", "2026-01-05x", "26-01-05"};
    struct error err;
    wall_ms time;
    for (size_t i = 0; i < ARRAY_LEN(good); i++) {
        assert_true(calendar_parse(good[i][0], NOW, &time, &err));
        assert_string_equal(calendar_format_time(arena, time), good[i][1]);
    }
    for (size_t i = 0; i < ARRAY_LEN(bad); i++)
        assert_false(calendar_parse(bad[i], NOW, &time, &err));

    /* In Chile the clocks go from midnight to one, so this day has no midnight. */
    setenv("TZ", "<-04>4<-03>,M9.1.6/24,M4.1.6/24", 1);
    tzset();
    assert_true(calendar_parse("2026-09-06", NOW, &time, &err));
    struct calendar_day day = calendar_day_of(time + 5 * HOUR_MS);
    assert_string_equal(calendar_format_time(arena, day.start), "2026-09-06T04:00:00Z");
    assert_true(day.start == time && day.end - day.start == 23 * HOUR_MS);
}

#define HISTORY_CASE(name) cmocka_unit_test_setup_teardown(name, open_history, close_history)

int main(void)
{
    const struct CMUnitTest tests[] = {
        HISTORY_CASE(a_simulated_month_adds_up_the_same_however_it_is_grouped_and_cut),
        HISTORY_CASE(time_that_nobody_saw_is_held_but_not_measured_and_never_counts_twice),
        HISTORY_CASE(an_id_that_comes_again_is_another_run),
        HISTORY_CASE(a_name_that_is_learned_late_is_kept),
        HISTORY_CASE(a_clock_that_jumps_moves_time_but_adds_none_and_expires_nothing),
        HISTORY_CASE(old_data_expires_and_series_make_way_before_jobs),
        HISTORY_CASE(a_curve_keeps_its_totals_and_the_moment_when_work_stopped),
        HISTORY_CASE(times_are_read_as_people_write_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
