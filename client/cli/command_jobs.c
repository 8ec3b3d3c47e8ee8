/* The commands about who holds GPUs: `job`, `users` and `idle`. They print the aggregator's sums.
 */
#include "cli/commands.h"

#include "base/units.h"
#include "cli/past_output.h"
#include "render/gpus.h"
#include "render/hosts.h"
#include "render/used_by.h"
#include "wire/device.h"
#include "wire/usage.h"

#include <inttypes.h>

/* Like ASK_ALL, but the reply also keeps the other fields of its last page. */
#define ASK_USAGE(call, CASE, member, request, items)                                              \
    __extension__({                                                                                \
        __typeof__(*((Pb__Reply *)NULL)->member) all_ = {0}, *page_;                               \
        do {                                                                                       \
            page_ = ASK(call, CASE, member, request);                                              \
            for (size_t i_ = 0; page_ && i_ < page_->n_##items; i_++)                              \
                PB_ADD((call)->arena, &all_, items, page_->items[i_]);                             \
        } while (NEXT_PAGE(call, request, page_, all_.n_##items));                                 \
        if (page_)                                                                                 \
            PB_BORROW(page_, &all_, items);                                                        \
        page_;                                                                                     \
    })

/* Prints the table, and for people also what it leaves out and how old it is. `if_empty` is NULL
 * unless the table has no rows. */
static void print_table(struct invocation *call, const struct table *table, const char *if_empty,
                        uint32_t gpus_unknown, uint32_t gpus_hidden, const uint64_t *age_ms)
{
    table_print(table, stdout);
    if (call->format != OUTPUT_TEXT)
        return;
    if (if_empty)
        puts(if_empty);
    if (gpus_unknown)
        printf("not included: %s whose allocation is unknown\n",
               format_count(call->arena, gpus_unknown, "GPU"));
    if (gpus_hidden)
        printf("not included: %s whose holder is hidden\n",
               format_count(call->arena, gpus_hidden, "GPU"));
    if (age_ms)
        printf("data %s old\n", format_duration_ms(call->arena, *age_ms));
}

/* One line of `job`. */
struct holding {
    Pb__Gpu *gpu;
    const Pb__Holder *holder;
    size_t position; /* Of the GPU in the reply. */
};

static int compare_holdings(const void *left, const void *right)
{
    const struct holding *a = left, *b = right;
    int order = text_compare(holder_id(a->holder), holder_id(b->holder));
    return order ? order : COMPARE(a->position, b->position);
}

/* Lists the holders so that the GPUs of each task of an array are together, and puts the reply's
 * GPUs in the same order. */
static struct holding *sort_by_task(struct arena *arena, Pb__JobOutput *reply, size_t *count)
{
    struct holding *lines = NULL;
    for (size_t i = 0; i < reply->n_gpus; i++)
        for (size_t h = 0; h < reply->gpus[i]->n_holders; h++)
            ARENA_APPEND(arena, lines, *count,
                         (struct holding){reply->gpus[i], reply->gpus[i]->holders[h], i});
    sort(lines, *count, sizeof(*lines), compare_holdings);
    reply->n_gpus = 0;
    for (size_t i = 0; i < *count; i++)
        if (lines[i].holder == lines[i].gpu->holders[0])
            reply->gpus[reply->n_gpus++] = lines[i].gpu;
    return lines;
}

static void print_heading(struct arena *arena, const char *id, const Pb__Usage *total)
{
    printf("job %s", text_clean(arena_strdup(arena, id)));
    if (total->name)
        printf(" (%s)", total->name);
    if (total->user)
        printf(" of %s", total->user);
    if (total->account)
        printf(", account %s", total->account);
    if (total->partition)
        printf(", partition %s", total->partition);
    printf(": %s", text_or(total->state, "running"));
    if (total->scheduler_state && !text_equal(total->scheduler_state, total->state))
        printf(" (%s)", total->scheduler_state);
    if (total->end_time)
        printf(" at %s", total->end_time);
    if (total->has_time_left_ms)
        printf(text_equal(total->state, "pending") ? ", time limit %s" : ", %s left",
               format_duration_ms(arena, total->time_left_ms));
    putchar('\n');
}

static void print_waiting(struct arena *arena, const Pb__Waiting *waiting)
{
    static const struct column columns[] = {
        {"GPUS", "gpus", COLUMN_RIGHT},
        {"NODES", "nodes", 0},
        {"WHY NOT THESE", "message", COLUMN_OVERFLOWS},
        {0},
    };
    printf("%s waits%s%s; Slurm's reason: %s; expected start: %s\n", text_or(waiting->job, "it"),
           waiting->gres ? " for " : "", text_or(waiting->gres, ""),
           text_or(waiting->reason, "None"), text_or(waiting->expected_start, "not planned yet"));
    if (!waiting->n_obstacles) {
        puts(waiting->gres ? "no GPU of its type is known to be idle" : "it asks for no GPU");
        return;
    }
    printf("%s of its type %s idle:\n", format_count(arena, waiting->idle_gpus, "GPU"),
           waiting->idle_gpus == 1 ? "is" : "are");
    struct table *table = table_new(arena, OUTPUT_TEXT, columns);
    for (size_t i = 0; i < waiting->n_obstacles; i++) {
        table_count(table, true, waiting->obstacles[i]->gpus);
        table_text(table, hosts_shorten(arena, waiting->obstacles[i]->nodes));
        table_text(table, waiting->obstacles[i]->message);
    }
    table_print(table, stdout);
}

/* Fills three cells. The text has them before the node, and the CSV at its end. */
static void add_pace(struct arena *arena, struct table *table, const Pb__GpuLoad *load)
{
    load = load ? load : PB_NEW(arena, gpu_load);
    struct strings causes = {0};
    for (size_t i = 0; load->health && i < load->health->n_throttles; i++)
        strings_add(arena, &causes,
                    text_or(PB_WORD(arena, throttle, load->health->throttles[i]), "unknown"));
    table_measure(table, load->has_graphics_clock_mhz, load->graphics_clock_mhz, "MHz");
    table_measure(table, load->has_power_watts, load->power_watts, "W");
    table_text(table, causes.count ? strings_join(arena, causes, ",") : NULL);
}

/* A job that has ended has no holder, so its total stands in for one. */
static void add_job_row(struct arena *arena, struct table *table, const Pb__Gpu *gpu,
                        const Pb__Holder *holder)
{
    const Pb__GpuUsage *usage = gpu->usage ? gpu->usage : PB_NEW(arena, gpu_usage);
    table_text(table, text_or(holder->array_task, holder_id(holder)));
    table_text(table, holder->user);
    table_count(table, gpu->has_index, gpu->index);
    table_text(table, gpu->type);
    table_toned(table, gpu->has_state ? render_gpu_state(arena, gpu) : "ended",
                render_gpu_tone(gpu));
    table_count(table, holder->has_shares, holder->shares);
    table_measure(table, holder->has_busy_percent, holder->busy_percent, "%");
    table_measure(table, holder->has_recent_busy_percent, holder->recent_busy_percent, "%");
    table_size(table, holder->has_memory_bytes, holder->memory_bytes);
    add_pace(arena, table, gpu->load);
    table_nodes(table, gpu->node, gpu->simulated);
    table_measure(table, usage->has_gpu_hours, usage->gpu_hours, "");
    table_measure(table, usage->has_measured_hours, usage->measured_hours, "");
    table_measure(table, usage->has_mean_busy_percent, usage->mean_busy_percent, "");
    table_size(table, usage->has_peak_memory_bytes, usage->peak_memory_bytes);
    table_measure(table, usage->has_mean_clock_mhz, usage->mean_clock_mhz, "");
    table_measure(table, usage->has_mean_power_watts, usage->mean_power_watts, "");
    add_pace(arena, table, gpu->load);
}

static void print_stragglers(const Pb__JobOutput *reply)
{
    for (size_t i = 0; i < reply->n_stragglers; i++) {
        table_print_toned(stdout, text_or(reply->stragglers[i]->message, ""), TONE_NOTICE);
        putchar('\n');
    }
    if (reply->more_stragglers)
        puts("There are more stragglers than these.");
    if (reply->stuck) {
        table_print_toned(stdout, reply->stuck, TONE_BAD);
        putchar('\n');
    }
}

bool command_job(struct invocation *call)
{
    static const struct column columns[] = {
        {"JOB", "job", 0},
        {"USER", "user", 0},
        {"GPU", "index", COLUMN_RIGHT},
        {"TYPE", "type", COLUMN_SHRINKS},
        {"STATE", "state", 0},
        {"SHARES", "shares", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"BUSY", "busy_percent", COLUMN_RIGHT},
        {"10MIN", "recent_busy_percent", COLUMN_RIGHT},
        {"MEMORY", "memory_bytes", COLUMN_RIGHT},
        {"CLOCK", NULL, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"POWER", NULL, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"THROTTLED", NULL, COLUMN_OPTIONAL | COLUMN_SHRINKS},
        {"NODE", "node", COLUMN_OVERFLOWS},
        {NULL, "simulated", 0},
        {NULL, "gpu_hours", 0},
        {NULL, "measured_hours", 0},
        {NULL, "mean_busy_percent", 0},
        {NULL, "peak_memory_bytes", 0},
        {NULL, "mean_clock_mhz", 0},
        {NULL, "mean_power_watts", 0},
        {NULL, "clock_mhz", 0},
        {NULL, "power_watts", 0},
        {NULL, "throttles", 0},
        {0},
    };
    Pb__JobRequest *request = PB_NEW(call->arena, job_request);
    request->id = arena_strdup(call->arena, call->arguments.items[0]);
    request->filter = invocation_filter(call);
    Pb__JobOutput *reply = request->filter ? ASK_USAGE(call, JOB, job, request, gpus) : NULL;
    if (!reply)
        return false;
    size_t count = 0;
    bool ended = reply->total && text_equal(reply->total->state, "ended");
    const struct holding *lines = ended ? NULL : sort_by_task(call->arena, reply, &count);
    if (invocation_print_json(call, &reply->base))
        return true;

    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < count; i++)
        add_job_row(call->arena, table, lines[i].gpu, lines[i].holder);
    for (size_t i = 0; ended && i < reply->n_gpus; i++)
        add_job_row(call->arena, table, reply->gpus[i],
                    &(Pb__Holder){.job = reply->total->job, .user = reply->total->user});
    bool text = call->format == OUTPUT_TEXT;
    if (text && reply->total)
        print_heading(call->arena, request->id, reply->total);
    if (text) {
        past_print_job(call->arena, reply);
        print_stragglers(reply);
    }
    bool running = reply->total && text_equal(reply->total->state, "running");
    if (count || running || !text)
        print_table(call, table, count ? NULL : "it is not known to hold a GPU",
                    reply->gpus_unknown, reply->gpus_hidden,
                    reply->has_age_ms ? &reply->age_ms : NULL);
    if (text && ended)
        past_print_gpus(call, reply);
    for (size_t i = 0; text && i < reply->n_waiting; i++)
        print_waiting(call->arena, reply->waiting[i]);
    return true;
}

bool command_users(struct invocation *call)
{
    static const struct column columns[] = {
        {"USER", "user", 0},
        {"JOBS", "jobs", COLUMN_RIGHT},
        {"GPUS", "gpus", COLUMN_RIGHT},
        {"SHARES", "shares", COLUMN_RIGHT},
        {"UNCLAIMED", NULL, COLUMN_RIGHT},
        {"BUSY", "busy_percent", COLUMN_RIGHT},
        {"10MIN", "recent_busy_percent", COLUMN_RIGHT},
        {"MEMORY", "memory_bytes", COLUMN_RIGHT},
        {"NODES", "nodes", COLUMN_OVERFLOWS},
        {NULL, "simulated", 0},
        {NULL, "gpus_unclaimed", 0},
        {0},
    };
    Pb__UsersRequest *request = PB_NEW(call->arena, users_request);
    request->filter = invocation_filter(call);
    Pb__UsersOutput *reply = request->filter ? ASK_USAGE(call, USERS, users, request, users) : NULL;
    if (!reply)
        return false;
    sort(reply->users, reply->n_users, sizeof(*reply->users), usage_compare_names);
    if (invocation_print_json(call, &reply->base))
        return true;

    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < reply->n_users; i++) {
        const Pb__Usage *usage = reply->users[i];
        table_text(table, usage->user);
        table_count(table, true, usage->jobs);
        table_count(table, true, usage->gpus);
        table_count(table, true, usage->shares);
        table_count(table, usage->has_gpus_unclaimed, usage->gpus_unclaimed);
        table_measure(table, usage->has_busy_percent, usage->busy_percent, "%");
        table_measure(table, usage->has_recent_busy_percent, usage->recent_busy_percent, "%");
        table_size(table, usage->has_memory_bytes, usage->memory_bytes);
        table_nodes(table, usage->nodes, usage->simulated);
        table_count(table, usage->has_gpus_unclaimed, usage->gpus_unclaimed);
    }
    print_table(call, table, reply->n_users ? NULL : "nobody is known to hold or use a GPU",
                reply->gpus_unknown, reply->gpus_hidden, reply->has_age_ms ? &reply->age_ms : NULL);
    return true;
}

/* Shows "7 of 8" to people if only a part is idle. */
static void table_part(struct invocation *call, struct table *table, uint64_t idle, uint64_t held)
{
    if (call->format == OUTPUT_TEXT && idle < held)
        table_text(table, arena_printf(call->arena, "%" PRIu64 " of %" PRIu64, idle, held));
    else
        table_count(table, true, idle);
}

/* Like ASK_USAGE, for both of the lists. */
static Pb__IdleOutput *ask_idle(struct invocation *call, Pb__IdleRequest *request)
{
    Pb__IdleOutput all = {0}, *page;
    do {
        page = ASK(call, IDLE, idle, request);
        for (size_t i = 0; page && i < page->n_jobs; i++)
            PB_ADD(call->arena, &all, jobs, page->jobs[i]);
        for (size_t i = 0; page && i < page->n_unclaimed; i++)
            PB_ADD(call->arena, &all, unclaimed, page->unclaimed[i]);
    } while (NEXT_PAGE(call, request, page, all.n_jobs + all.n_unclaimed));
    if (page) {
        PB_BORROW(page, &all, jobs);
        PB_BORROW(page, &all, unclaimed);
    }
    return page;
}

static const char *hours_cell(const struct invocation *call, const Pb__Usage *usage)
{
    return arena_printf(call->arena, call->format == OUTPUT_CSV ? "%.4f" : "%.1f",
                        usage->gpu_hours);
}

/* It has a decimal, since a mean of 4.6% must not seem to reach a limit of 5%. */
static const char *mean_cell(const struct invocation *call, const Pb__Usage *usage)
{
    return usage->has_mean_busy_percent
               ? arena_printf(call->arena, "%.1f%%", usage->mean_busy_percent)
               : NULL;
}

/* The first column is never a number, which a script might give to scancel. */
static struct table *tabulate_unclaimed(const struct invocation *call, const Pb__IdleOutput *reply)
{
    static const struct column columns[] = {
        {"UNCLAIMED", NULL, 0},
        {NULL, "user", 0},
        {NULL, "program", 0},
        {NULL, "memory_bytes", 0},
        {"PID", "pid", COLUMN_RIGHT},
        {NULL, "type", 0},
        {"IDLE", "idle_ms", COLUMN_RIGHT},
        {"MEAN", NULL, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"GPU-HOURS", "gpu_hours", COLUMN_RIGHT},
        {"NODE", "node", COLUMN_OVERFLOWS},
        {NULL, "simulated", 0},
        {"PARTLY", "partly", COLUMN_OPTIONAL},
        {NULL, "mean_busy_percent", 0},
        {0},
    };
    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < reply->n_unclaimed; i++) {
        const Pb__Usage *usage = reply->unclaimed[i];
        Pb__Program program = {.user = usage->user, .name = usage->program ? usage->program : "?"};
        PB_COPY(&program, usage, memory_bytes);
        table_text(table, used_by_program(call->arena, &program));
        table_text(table, usage->user);
        table_text(table, usage->program);
        table_size(table, usage->has_memory_bytes, usage->memory_bytes);
        table_count(table, usage->has_pid, usage->pid);
        table_text(table, usage->type);
        table_duration(table, true, usage->idle_ms);
        table_text(table, mean_cell(call, usage));
        table_text(table, hours_cell(call, usage));
        table_nodes(table, usage->nodes, usage->simulated);
        table_flag(table, usage->partly);
        table_measure(table, usage->has_mean_busy_percent, usage->mean_busy_percent, "");
    }
    return table;
}

bool command_idle(struct invocation *call)
{
    static const struct column columns[] = {
        {"JOB", "job", 0},
        {"USER", "user", 0},
        {"GPUS", "gpus", COLUMN_RIGHT},
        {"SHARES", "shares", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"TYPE", "type", COLUMN_SHRINKS},
        {"IDLE", "idle_ms", COLUMN_RIGHT},
        {"MEAN", NULL, COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"GPU-HOURS", "gpu_hours", COLUMN_RIGHT},
        {"NODES", "nodes", COLUMN_OVERFLOWS},
        {NULL, "simulated", 0},
        {NULL, "gpus_held", 0},
        {NULL, "shares_held", 0},
        {NULL, "mean_busy_percent", 0},
        {0},
    };
    struct arena *arena = call->arena;
    mono_ns least = USAGE_DEFAULT_IDLE_TIME;
    if (!flags_duration(call->flags, "for", 0, 3650 * DAY, &least, call->err))
        return false;
    Pb__IdleRequest *request = PB_NEW(arena, idle_request);
    PB_SET(request, for_ms, (uint64_t)(least / MILLISECOND));
    const char *below = flags_value(call->flags, "below");
    request->has_below_percent = below != NULL;
    if (below && !parse_percent(below, &request->below_percent, call->err))
        return FAIL_WITHIN(call->err, "--below");
    request->has_partly = request->partly = flags_has(call->flags, "partly");
    request->filter = invocation_filter(call);
    Pb__IdleOutput *reply = request->filter ? ask_idle(call, request) : NULL;
    if (!reply)
        return false;
    sort(reply->jobs, reply->n_jobs, sizeof(*reply->jobs), usage_compare_waste);
    sort(reply->unclaimed, reply->n_unclaimed, sizeof(*reply->unclaimed), usage_compare_waste);
    bool only_unclaimed = flags_has(call->flags, "unclaimed");
    reply->n_jobs = only_unclaimed ? 0 : reply->n_jobs;
    if (invocation_print_json(call, &reply->base))
        return true;

    struct table *table = table_new(arena, call->format, columns);
    for (size_t i = 0; i < reply->n_jobs; i++) {
        const Pb__Usage *usage = reply->jobs[i];
        table_text(table, usage->job);
        table_text(table, usage->user);
        table_part(call, table, usage->gpus, usage->gpus_held);
        if (usage->shares_held || call->format == OUTPUT_CSV)
            table_part(call, table, usage->shares, usage->shares_held);
        else
            table_text(table, NULL);
        table_text(table, usage->type);
        table_duration(table, true, usage->idle_ms);
        table_text(table, mean_cell(call, usage));
        table_text(table, hours_cell(call, usage));
        table_nodes(table, usage->nodes, usage->simulated);
        table_count(table, true, usage->gpus_held);
        table_count(table, true, usage->shares_held);
        table_measure(table, usage->has_mean_busy_percent, usage->mean_busy_percent, "");
    }
    /* Each row of the CSV has a job to cancel, unless the other list was asked for. */
    if (call->format == OUTPUT_TEXT && reply->n_jobs && reply->n_unclaimed) {
        table_print(table, stdout);
        putchar('\n');
    }
    if (only_unclaimed || (call->format == OUTPUT_TEXT && reply->n_unclaimed))
        table = tabulate_unclaimed(call, reply);
    const char *none = arena_printf(
        arena, "no %s %s idle for %s", only_unclaimed ? "unclaimed use" : "job",
        reply->gpus_hidden ? "is known to have been" : "has been", format_duration(arena, least));
    print_table(call, table, reply->n_jobs || reply->n_unclaimed ? NULL : none, reply->gpus_unknown,
                reply->gpus_hidden, reply->has_age_ms ? &reply->age_ms : NULL);
    if (call->format == OUTPUT_TEXT && reply->not_judged)
        printf("not judged: %s with no load figure\n",
               format_count(arena, reply->not_judged, "held GPU"));
    return true;
}
