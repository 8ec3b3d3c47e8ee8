/* From an agent's reports to the history's answers, with made-up clocks, store and free space. */
#include "memory_store.h"
#include "world.h"

#include "base/file.h"
#include "base/text.h"
#include "history/reader.h"
#include "history/writer.h"
#include "wire/fields.h"

#include <sys/statvfs.h>

#define STEP (10 * SECOND)
#define HOUR_MS ((wall_ms)3600000)
#define NO_FIGURE (-1)
#define OFF_THE_BUS (-2)

static const struct history_options options = {true, 5 * MINUTE, 400 * DAY, 90 * DAY, 20 * GIB, 0};
static struct sharing_rule rule = {.kind = GRES_SHARD, .count = 4};
static const struct policy policy = {.stale_intervals = 500, .gres.rules = {&rule, 1}};

static char *folder;
static struct history_writer *writer;
static struct core *core;
static mono_ns now;
static wall_ms clock_ahead_ms;
static bool disk_is_full;
static struct fake_agent agent;
static struct card {
    double percent;
    uint64_t gib;
    struct program {
        const char *user;
        uint32_t uid; /* 0 ends the list. */
        double percent;
    } programs[4];
} cards[2];
static struct memory_store store;

/* It stands in for the C library's. */
int statvfs(const char *restrict file, struct statvfs *restrict buf)
{
    *buf = (struct statvfs){.f_frsize = MIB, .f_blocks = 1000, .f_bavail = disk_is_full ? 1 : 900};
    (void)file;
    return 0;
}

static wall_ms time_of_day(void)
{
    return now / MILLISECOND + clock_ahead_ms;
}

/* Does what the history's threads would. */
static void serve_history(void)
{
    struct history_batch *batch = core_take_history_batch(core, now);
    if (!batch)
        return;
    history_writer_store(writer, batch);
    for (size_t i = 0; i < batch->n_questions; i++) {
        history_read(history_writer_folder(writer), options.step, batch->questions[i],
                     &(struct error){0});
        batch->questions[i]->done = true;
    }
    arena_free(batch->arena);
}

static void describe_card(const struct card *card, Pb__GpuLoad *load)
{
    if (card->percent == OFF_THE_BUS) {
        pb__gpu_load__init(load);
        PB_SET(load, condition, PB__REASON__REASON_LOST);
        return;
    }
    PB_SET(load, busy_percent, card->percent);
    PB_SET(load, memory_used_bytes, card->gib * GIB);
    for (size_t i = 0; i < ARRAY_LEN(card->programs) && card->programs[i].uid; i++) {
        Pb__Process *process = PB_NEW(arena, process);
        PB_SET(process, pid, 100 + (uint32_t)i);
        PB_SET(process, uid, card->programs[i].uid);
        PB_SET(process, computes, true);
        process->user = (char *)card->programs[i].user;
        if (card->programs[i].percent >= 0)
            PB_SET(process, busy_percent, card->programs[i].percent);
        PB_ADD(arena, load, processes, process);
    }
}

static void report(void)
{
    struct publication sent = fake_load(arena, &agent);
    Pb__Load *load = message_reopen(arena, &pb__load__descriptor, sent.body);
    for (size_t i = 0; i < load->n_gpus; i++)
        describe_card(&cards[i], load->gpus[i]);
    deliver_report(core, (struct publication){sent.topic, message_pack(arena, &load->base)}, now);
}

static void pass(mono_ns duration)
{
    for (mono_ns end = now + duration; now < end;) {
        core_tick(core, now += STEP);
        report();
        core_tick_history(core, &(struct history_health){0}, time_of_day(), now);
        pub_batch_free(core_take_batch(core));
        memory_store_commit(&store, core, now);
        serve_history();
    }
}

static void start(void)
{
    writer = history_writer_new(folder, &options);
    core = core_new(&policy, (uint64_t)now, now);
    memory_store_restore(&store, core, now);
    core_restored(core, (struct store_mark){0}, (uint64_t)time_of_day(), now);
    core_start_history(core, options.step, false, time_of_day(), now);
    deliver_report(core, fake_inventory(arena, &agent), now);
    report();
}

static void stop(void)
{
    core_stop_history(core, now);
    serve_history();
    history_writer_free(writer);
    core_free(core);
}

static void restart(mono_ns downtime)
{
    stop();
    now += downtime;
    start();
}

static int open_world(void **state)
{
    struct error err;
    open_arena(state);
    setenv("TZ", "UTC", 1);
    folder = file_make_temp_folder(&err);
    now = DAY;
    clock_ahead_ms = 20551 * MS_PER_DAY + 8 * HOUR_MS;
    disk_is_full = false;
    agent = (struct fake_agent){"n1", .incarnation = 1, .generation = 1, .n_gpus = 2};
    memset(cards, 0, sizeof(cards));
    store = (struct memory_store){0};
    start();
    return 0;
}

static int close_world(void **state)
{
    stop();
    file_remove_temp_folder(folder);
    return close_arena(state);
}

/* The fields are like "report.since=1d report.by=job". */
PRINTF_LIKE(1, 2) static Pb__Reply *ask(const char *format, ...)
{
    struct error err;
    va_list args;
    va_start(args, format);
    struct strings words = strings_split(arena, arena_vprintf(arena, format, args), " =");
    va_end(args);
    Pb__Request *request = PB_NEW(arena, request);
    for (size_t i = 0; i < words.count; i += 2)
        if (!message_set(arena, &request->base, words.items[i], words.items[i + 1], &err))
            fail_msg("%s", err.message);
    struct answer answer = core_answer(core, arena, message_pack(arena, &request->base),
                                       &(struct peer){.role = ROLE_ADMIN}, now);
    struct bytes packed = message_pack(arena, &answer.reply->base);
    memory_store_commit(&store, core, now);
    serve_history();
    if (answer.held_for)
        assert_true(core_take_history_reply(core, arena, &packed, now) == answer.held_for);
    return message_copy(arena, message_reopen(arena, &pb__reply__descriptor, packed));
}

static const char *claim(const char *gres, const char *owner)
{
    const Pb__Reply *reply =
        ask("claim.fit.gres=%s claim.owner=%s claim.ttl_ms=864000000", gres, owner);
    assert_int_equal(reply->answer_case, PB__REPLY__ANSWER_CLAIM);
    return reply->claim->claim->id;
}

#define assert_near(value, expected) assert_float_equal(value, expected, 0.003 + (expected) / 100.)

static const Pb__ReportRow *total(void)
{
    return ask("report.since=2000d")->report->total;
}

TEST(a_busy_card_gives_one_busy_hour_however_it_is_shared)
{
    const char *users[] = {"user1", "user2", "user3", "user4"}, *ids[4];
    cards[0].percent = 100;
    for (uint32_t i = 0; i < 4; i++) {
        ids[i] = claim("shard", users[i]);
        cards[0].programs[i] = (struct program){users[i], 1001 + i, i ? 30 : 10};
    }
    pass(30 * MINUTE);
    const Pb__JobOutput *job = ask("job.id=%s", ids[0])->job;
    assert_near(job->total->busy_hours, 0.05);
    assert_near(job->total->mean_busy_percent, 40);
    assert_near(job->total->busy_percent, 40);
    assert_near(job->gpus[0]->holders[0]->busy_percent, 10);
    assert_near(job->gpus[0]->usage->mean_busy_percent, 10);

    /* Kernels that run side by side are each counted in full by some drivers. */
    for (size_t i = 0; i < 4; i++)
        cards[0].programs[i].percent = 90;
    pass(30 * MINUTE);
    assert_near(total()->gpu_hours, 1);
    assert_near(total()->busy_hours, 1);
    assert_near(total()->utilization_percent, 50);

    /* Nobody can be charged now, but the card is known to be busy. */
    for (size_t i = 0; i < 4; i++)
        cards[0].programs[i].percent = NO_FIGURE;
    pass(30 * MINUTE);
    const Pb__ReportReply *reply = ask("report.since=25m")->report;
    assert_near(reply->measured_percent, 0);
    assert_near(reply->total->utilization_percent, 50);
}

TEST(one_users_claims_on_a_card_divide_that_users_load)
{
    const char *small = claim("shard", "user1");
    claim("shard:2", "user1");
    cards[0] = (struct card){60, 0, {{"user1", 1001, 45}, {"user1", 1001, 15}}};
    pass(30 * MINUTE);
    assert_near(total()->busy_hours, 0.3);
    assert_near(total()->mean_busy_percent, 80);
    assert_near(ask("users.page_size=9")->users->users[0]->busy_percent, 80);
    assert_near(ask("job.id=%s", small)->job->gpus[0]->holders[0]->busy_percent, 20);

    /* With all of the card, the user has its load whatever the driver tells of processes. */
    claim("shard", "user1");
    cards[0] = (struct card){100, 0, {{"user1", 1001, NO_FIGURE}}};
    pass(30 * MINUTE);
    assert_near(total()->busy_hours, 0.8);
    assert_near(ask("users.page_size=9")->users->users[0]->busy_percent, 100);
}

TEST(what_a_full_disk_cannot_take_is_a_gap_that_answers_own_up_to)
{
    const char *lasting = claim("gpu", "user1");
    cards[0].percent = 2;
    pass(30 * MINUTE);
    disk_is_full = true;
    cards[0].percent = cards[1].percent = 90;
    const char *brief = claim("gpu", "user2");
    pass(30 * MINUTE);
    ask("release.id=%s", brief);
    cards[1].percent = 0;

    const Pb__ReportReply *reply = ask("report.by=user")->report;
    assert_false(reply->has_measured_percent);
    assert_contains(reply->history_failure, "nearly full");
    assert_near((double)reply->unrecorded_ms / 60000, 30);
    assert_near(ask("report.until=31m")->report->measured_percent, 100);
    assert_contains(ask("job.id=%s", lasting)->job->history_failure, "nearly full");
    assert_contains(ask("job.id=%s", brief)->error->message, "nearly full");
    assert_contains(ask("idle.for_ms=600000 idle.below_percent=5")->error->message, "nearly full");

    /* The gap is known even to an aggregator that was started to end the trouble. */
    for (int restarts = 0; restarts < 2; restarts++) {
        if (restarts) {
            disk_is_full = true;
            pass(30 * MINUTE);
            stop();
            disk_is_full = false;
            start();
        }
        disk_is_full = false;
        pass(STEP);
        reply = ask("report.by=user")->report;
        assert_null(reply->history_failure);
        assert_near((double)reply->unrecorded_ms / 60000, 30 + 30 * restarts);
        assert_near(reply->total->gpu_hours, 1 + 0.5 * restarts);
        assert_near(reply->total->measured_hours, 0.505);
    }
    assert_false(ask("report.until=65m")->report->has_unrecorded_ms);
}

TEST(the_time_for_which_the_aggregator_was_suspended_is_a_gap)
{
    claim("gpu", "user1");
    pass(30 * MINUTE);
    assert_false(ask("report.by=user")->report->has_unrecorded_ms);
    now += 60 * MINUTE - STEP;
    pass(30 * MINUTE + STEP);
    const Pb__ReportReply *reply = ask("report.by=user")->report;
    assert_near((double)reply->unrecorded_ms / 60000, 60);
    assert_near(reply->total->gpu_hours, 2);
    assert_near(reply->total->measured_hours, 1);
}

TEST(a_lost_gpu_is_not_in_service_although_its_claim_holds_it)
{
    claim("gpu", "user1");
    cards[0].percent = 100;
    pass(30 * MINUTE);
    cards[0].percent = OFF_THE_BUS;
    pass(90 * MINUTE);
    assert_near(total()->gpu_hours, 2);
    assert_near(total()->capacity_hours, 2.5);
    assert_near(total()->held_percent, 20);
    assert_near(total()->utilization_percent, 20);
}

TEST(use_with_no_process_to_be_seen_counts_for_utilization)
{
    cards[0] = (struct card){.percent = 80, .gib = 40};
    pass(120 * MINUTE);
    assert_near(total()->held_percent, 50);
    assert_near(total()->utilization_percent, 40);
}

TEST(loads_that_waited_through_a_suspension_do_not_make_a_claimed_gpu_seem_unused)
{
    claim("gpu:2", "user1");
    pass(10 * MINUTE);
    mono_ns stopped_at = now, resumed_at = now += 120 * MINUTE;
    core_tick_history(core, &(struct history_health){0}, time_of_day(), now);
    for (now = stopped_at + STEP; now <= resumed_at; now += STEP)
        report();
    pass(10 * MINUTE);
    assert_near(total()->held_percent, 100);
}

/* The mean of the first card's user over the last `minutes`, or -1 if `idle` does not list it. */
static double mean_of_last(int minutes)
{
    const Pb__IdleOutput *idle = ask("idle.for_ms=%d idle.below_percent=99", 60000 * minutes)->idle;
    return idle->n_jobs        ? idle->jobs[0]->mean_busy_percent
           : idle->n_unclaimed ? idle->unclaimed[0]->mean_busy_percent
                               : -1;
}

static void check_means_across_jumps(void)
{
    const wall_ms jumps[] = {0,           3 * HOUR_MS,      -3 * HOUR_MS,      -HOUR_MS / 4,
                             HOUR_MS / 9, 800 * MS_PER_DAY, -800 * MS_PER_DAY, -2 * MS_PER_DAY};
    for (size_t i = 0; i < ARRAY_LEN(jumps); i++) {
        clock_ahead_ms += jumps[i];
        cards[0].percent = i % 2 ? 2 : 80;
        pass(20 * MINUTE);
        assert_near(mean_of_last(10), cards[0].percent);
        assert_float_equal(mean_of_last(39), !i ? -1 : i % 2 ? 40 : 42, 0.5);
        assert_float_equal(mean_of_last(20 * (int)i + 21), -1, 0);
    }
}

TEST(a_clock_that_jumps_changes_no_duration_and_no_mean)
{
    const char *id = claim("gpu", "user1");
    check_means_across_jumps();
    restart(20 * MINUTE);
    pass(20 * MINUTE);
    assert_near(mean_of_last(60), 2);
    assert_near((double)ask("job.id=%s", id)->job->gpus[0]->holders[0]->held_ms / 60000, 200);
    ask("release.id=%s", id);

    const Pb__JobOutput *job = ask("job.id=%s", id)->job;
    assert_near((double)job->total->elapsed_ms / 60000, 200);
    assert_near(job->total->gpu_hours, 200 / 60.);
    assert_near(job->total->measured_hours, 3);
    assert_near(total()->gpu_hours, 200 / 60.);
    for (size_t tenth = 0; tenth < 8; tenth++)
        assert_int_equal(job->busy_percents[(32 * tenth + 16) / 10], tenth % 2 ? 2 : 80);
    const Pb__ReportRow *row = ask("report.by=job report.since=2000d")->report->rows[0];
    assert_string_equal(row->start_time, "2026-04-09T08:00:00Z");
    assert_string_equal(row->end_time, "2026-04-09T11:20:00Z");
    assert_string_equal(job->total->end_time, row->end_time);
}

TEST(a_clock_that_jumps_changes_no_mean_of_unclaimed_use)
{
    cards[0].programs[0] = (struct program){"user1", 1001, NO_FIGURE};
    check_means_across_jumps();
}

TEST(a_claim_holds_its_gpus_while_the_aggregator_is_down)
{
    const char *id = claim("shard:2", "user1");
    pass(15 * MINUTE);
    restart(HOUR);
    pass(15 * MINUTE);
    const Pb__JobOutput *job = ask("job.id=%s", id)->job;
    assert_int_equal(job->gpus[0]->holders[0]->held_ms, 90 * 60000);
    assert_int_equal(job->total->elapsed_ms, 90 * 60000);
    assert_near(job->total->gpu_hours, 0.75);
    assert_near(job->total->measured_hours, 0.25);
    assert_near(total()->gpu_hours, 0.75);
}

TEST(a_period_with_only_an_end_has_its_usual_length)
{
    claim("gpu", "user1");
    pass(6 * MINUTE);
    restart(8 * DAY);
    const Pb__ReportReply *reply = ask("report.until=8d")->report;
    assert_near(reply->total->gpu_hours, 0.1);
    assert_string_equal(reply->since, "2026-04-02T08:06:00Z");
    assert_int_equal(ask("history.until=8d")->history->n_series, 2);
    assert_contains(ask("report.since=2030-01-01")->error->message, "period is empty");
    assert_contains(ask("report.since=1d report.until=2d")->error->message, "period is empty");
}

TEST(use_under_a_number_goes_to_the_name_that_it_turns_out_to_have)
{
    const char *names[] = {NULL, "1001", "user1"};
    cards[1].programs[0] = (struct program){NULL, 1002, NO_FIGURE};
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        cards[0].programs[0] = (struct program){names[i], 1001, NO_FIGURE};
        pass(10 * MINUTE);
    }
    const char *requests[] = {"report.by=user", "report.by=job", "report.since=31m"};
    for (size_t i = 0; i < ARRAY_LEN(requests); i++)
        assert_int_equal(ask("%s", requests[i])->report->n_rows, 2);
    assert_near(ask("report.filter.users=user1 report.by=job")->report->total->gpu_hours, 0.495);
    assert_near(ask("report.filter.users=1002")->report->total->gpu_hours, 0.495);

    /* A number that two people have is neither's. */
    cards[0].programs[0].user = "user2";
    pass(MINUTE);
    assert_near(ask("report.filter.users=1001")->report->total->gpu_hours, 0.33);
}

TEST(the_peak_memory_of_many_cards_is_the_highest)
{
    cards[0].gib = 70;
    cards[1].gib = 2;
    pass(MINUTE);
    const Pb__HistorySeries *mean = ask("history.mean=true")->history->series[0];
    assert_int_equal(mean->points[0]->memory_used_bytes, 70 * GIB);
}

#define WORLD_CASE(name) cmocka_unit_test_setup_teardown(name, open_world, close_world)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_CASE(a_busy_card_gives_one_busy_hour_however_it_is_shared),
        WORLD_CASE(one_users_claims_on_a_card_divide_that_users_load),
        WORLD_CASE(what_a_full_disk_cannot_take_is_a_gap_that_answers_own_up_to),
        WORLD_CASE(the_time_for_which_the_aggregator_was_suspended_is_a_gap),
        WORLD_CASE(a_lost_gpu_is_not_in_service_although_its_claim_holds_it),
        WORLD_CASE(use_with_no_process_to_be_seen_counts_for_utilization),
        WORLD_CASE(loads_that_waited_through_a_suspension_do_not_make_a_claimed_gpu_seem_unused),
        WORLD_CASE(a_clock_that_jumps_changes_no_duration_and_no_mean),
        WORLD_CASE(a_clock_that_jumps_changes_no_mean_of_unclaimed_use),
        WORLD_CASE(a_claim_holds_its_gpus_while_the_aggregator_is_down),
        WORLD_CASE(a_period_with_only_an_end_has_its_usual_length),
        WORLD_CASE(use_under_a_number_goes_to_the_name_that_it_turns_out_to_have),
        WORLD_CASE(the_peak_memory_of_many_cards_is_the_highest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
