#include "slurm/parse.h"

#include "base/text.h"
#include "gres/hostlist.h"

#include <inttypes.h>
#include <string.h>

#define MAX_READINGS 16 /* Only one is true, so a second already shows forgery. */

mono_ns slurm_parse_duration(struct arena *scratch, const char *text)
{
    static const mono_ns units[] = {SECOND, MINUTE, HOUR, DAY};
    struct strings parts = strings_split(scratch, text, "-:");
    mono_ns total = 0;
    for (size_t i = 0; i < parts.count && i < ARRAY_LEN(units); i++) {
        uint64_t value;
        if (!text_to_u64(parts.items[parts.count - 1 - i], 10, &value) || value > 36500)
            return 0;
        total += (mono_ns)value * units[i];
    }
    return total;
}

/* Takes the text up to the next separator, which it leaves. NULL if there is none. */
static char *take_field(struct arena *arena, const char **cursor)
{
    size_t length = strcspn(*cursor, "|\n");
    *cursor += length;
    return length ? text_clean(arena_strndup(arena, *cursor - length, length)) : NULL;
}

static char *next_field(struct arena *arena, const char **cursor)
{
    if (**cursor != '|')
        return NULL;
    ++*cursor;
    return take_field(arena, cursor);
}

static bool next_padded_field(struct arena *arena, const char **cursor, size_t width,
                              const char **out)
{
    const char *start = text_after(*cursor, "|");
    if (!start || strnlen(start, width) < width)
        return false;
    *cursor = start + width;
    while (width && start[width - 1] == ' ')
        width--;
    const char *text = text_clean(arena_strndup(arena, start, width));
    *out = width && !text_equal(text, "(null)") ? text : NULL;
    return true;
}

/* A suspended or stopped job keeps its GPUs. So does one in a state that is not known here, if it
 * has nodes. */
static void set_state(struct slurm_job *job, const char *state)
{
    static const char *ended[] = {"COMPLETED",     "CANCELLED", "FAILED",    "TIMEOUT",
                                  "NODE_FAIL",     "PREEMPTED", "BOOT_FAIL", "DEADLINE",
                                  "OUT_OF_MEMORY", "REVOKED"};
    static const char *waiting[] = {"PENDING",      "REQUEUED",      "REQUEUE_FED", "REQUEUE_HOLD",
                                    "SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING"};
    job->ended = strings_contain((struct strings){ended, ARRAY_LEN(ended)}, state);
    job->holds = job->nodes && !job->ended &&
                 !strings_contain((struct strings){waiting, ARRAY_LEN(waiting)}, state);
    job->suspended = text_equal(state, "SUSPENDED");
    job->finishing = text_equal(state, "COMPLETING") || text_equal(state, "STAGE_OUT");
}

static bool parse_job(struct arena *arena, const char **cursor, struct slurm_job *job)
{
    if (!text_to_u64(take_field(arena, cursor), 10, &job->id))
        return false;
    job->label = next_field(arena, cursor);
    job->user = next_field(arena, cursor);
    const char *state = next_field(arena, cursor), *run_time = next_field(arena, cursor);
    job->run_time = slurm_parse_duration(arena, run_time);
    job->nodes = next_field(arena, cursor);
    if (!state)
        return false;
    set_state(job, state);
    if (**cursor == '|') {
        job->start = next_field(arena, cursor);
        job->time_limit = slurm_parse_duration(arena, next_field(arena, cursor));
        job->partition = next_field(arena, cursor);
        if (!next_padded_field(arena, cursor, SQUEUE_ACCOUNT_WIDTH, &job->account) ||
            !next_padded_field(arena, cursor, SQUEUE_NAME_WIDTH, &job->name))
            return false;
    }
    return job->label && job->user && run_time && (!**cursor || **cursor == '\n');
}

bool slurm_parse_queue(struct slurm_snapshot *snapshot, const char *text, struct error *err)
{
    AUTO(arena) scratch = arena_new();
    for (size_t number = 1; *(text += strspn(text, "\n")); number++) {
        struct slurm_job job = {0};
        arena_reset(scratch);
        if (!parse_job(scratch, &text, &job))
            return FAIL(err, ERR_INVALID, "squeue's line %zu is not understood", number);
        if (job.holds && job.time_limit && !job.suspended)
            job.ends_by = snapshot->polled_at +
                          (job.time_limit > job.run_time ? job.time_limit - job.run_time : 0);
        /* A whole queue may have been cancelled, and none of it was ever on a node. */
        if (job.nodes || !job.ended)
            slurm_snapshot_add_job(snapshot, &job);
    }
    slurm_snapshot_sort(snapshot);
    return true;
}

static void add_reading(struct arena *arena, struct slurm_node *node, const struct slurm_job *job,
                        const char *gres)
{
    struct slurm_holding *holding = NULL;
    for (size_t i = 0; i < node->n_holdings; i++)
        holding = node->holdings[i].job == job ? &node->holdings[i] : holding;
    if (!holding) {
        ARENA_APPEND(arena, node->holdings, node->n_holdings, (struct slurm_holding){.job = job});
        holding = &node->holdings[node->n_holdings - 1];
    }
    /* Forged readings must not push the true one out, so with too many the job counts as
     * unreadable. */
    if (holding->readings.count == MAX_READINGS)
        holding->readings.items[0] = "";
    else if (!strings_contain(holding->readings, gres))
        strings_add(arena, &holding->readings, arena_strdup(arena, gres));
}

static void add_readings(struct slurm_snapshot *snapshot, struct arena *scratch,
                         const struct slurm_job *job, const char *nodes, const char *gres)
{
    struct error err;
    const struct hostlist *own = hostlist_parse(scratch, job->nodes, &err),
                          *named = hostlist_parse(scratch, nodes, &err);
    if (!own || !named)
        return;
    bool fewer = hostlist_count(named) < hostlist_count(own);
    struct strings names = hostlist_expand(scratch, fewer ? named : own);
    for (size_t i = 0; i < names.count; i++) {
        struct slurm_node *node = slurm_snapshot_node(snapshot, names.items[i]);
        if (node && hostlist_contains(fewer ? own : named, node->name))
            add_reading(snapshot->arena, node, job, gres);
    }
}

static void add_aliases(struct slurm_snapshot *snapshot, struct arena *scratch,
                        const struct slurm_job *job)
{
    struct error err;
    const struct hostlist *nodes = hostlist_parse(scratch, job->nodes, &err);
    struct strings names = nodes ? hostlist_expand(scratch, nodes) : (struct strings){0};
    struct job_alias alias = {arena_printf(snapshot->arena, "%" PRIu64, job->id), job->label};
    for (size_t i = 0; i < names.count; i++) {
        struct slurm_node *node = slurm_snapshot_node(snapshot, names.items[i]);
        if (node)
            ARENA_APPEND(snapshot->arena, node->job_aliases.items, node->job_aliases.count, alias);
    }
}

void slurm_parse_holdings(struct slurm_snapshot *snapshot)
{
    AUTO(arena) scratch = arena_new();
    for (size_t j = 0; j < snapshot->n_jobs; j++) {
        const struct slurm_job *job = &snapshot->jobs[j];
        arena_reset(scratch);
        if (job->nodes && strpbrk(job->label, "_+"))
            add_aliases(snapshot, scratch, job);
        for (size_t i = 0; job->holds && i < job->n_lines; i++) {
            arena_reset(scratch);
            add_readings(snapshot, scratch, job, job->lines[i].nodes, job->lines[i].gres);
        }
    }
}

/* Takes each "Nodes=.. CPU_IDs=.. Mem=.. GRES=.." that follows JOB_GRES, as Slurm's own do, and
 * each that has no GRES, since a job without any may have no JOB_GRES either. */
static void read_lines(struct arena *arena, struct slurm_job *job, struct strings words)
{
    bool follows = false;
    for (size_t i = 0; i + 3 < words.count; i++) {
        const char *nodes = text_after(words.items[i], "Nodes="),
                   *gres = text_after(words.items[i + 3], "GRES=");
        if (nodes && gres && (follows || !*gres)) {
            struct slurm_job_line line = {arena_strdup(arena, nodes), arena_strdup(arena, gres)};
            ARENA_APPEND(arena, job->lines, job->n_lines, line);
            i += 3;
        } else {
            follows = text_after(words.items[i], "JOB_GRES=") != NULL;
        }
    }
}

/* A job whose text gives two SLUIDs has the empty one, which matches no process. */
static void read_sluid(struct arena *arena, struct slurm_job *job, struct strings words)
{
    for (size_t i = 0; i + 1 < words.count; i++) {
        const char *sluid = text_after(words.items[i], "SLUID=");
        if (sluid && text_after(words.items[i + 1], "UserId="))
            job->sluid = job->sluid ? "" : text_clean(arena_strndup(arena, sluid, 15));
    }
}

void slurm_parse_one_job(struct slurm_snapshot *snapshot, struct slurm_job *job, const char *text)
{
    AUTO(arena) scratch = arena_new();
    struct strings words = strings_split(scratch, text, " \n");
    job->sluid = NULL;
    job->lines = NULL;
    job->n_lines = 0;
    read_sluid(snapshot->arena, job, words);
    read_lines(snapshot->arena, job, words);
    job->described = true;
}

static const char *next_record(const char *at)
{
    const char *next = strstr(at, "\nJobId=");
    return next ? next + 1 : NULL;
}

static struct slurm_job *job_of_record(const struct slurm_snapshot *snapshot, const char *record)
{
    const char *digits = text_after(record, "JobId=");
    uint64_t id;
    return digits && text_take_u64(&digits, &id) ? slurm_snapshot_job(snapshot, id) : NULL;
}

void slurm_parse_job_details(struct slurm_snapshot *snapshot, const char *text)
{
    AUTO(arena) lasting = arena_new();
    AUTO(arena) scratch = arena_new();
    unsigned *headings = arena_alloc(lasting, snapshot->n_jobs * sizeof(*headings));
    for (const char *record = text; record; record = next_record(record)) {
        const struct slurm_job *job = job_of_record(snapshot, record);
        if (job)
            headings[job - snapshot->jobs]++;
    }

    /* A line that starts with "JobId=" may be a user's text if it names no job, or a job that has
     * two such lines. What follows may then belong to any job since the last certain heading, and
     * is read for each of them. */
    struct slurm_job **open = NULL;
    size_t n_open = 0;
    for (const char *record = text, *next; record; record = next) {
        next = next_record(record);
        struct slurm_job *job = job_of_record(snapshot, record);
        bool listed = false;
        n_open = job && headings[job - snapshot->jobs] == 1 ? 0 : n_open;
        for (size_t i = 0; i < n_open; i++)
            listed = listed || open[i] == job;
        if (job && !listed)
            ARENA_APPEND(lasting, open, n_open, job);

        arena_reset(scratch);
        struct strings words = strings_split(
            scratch, arena_strndup(scratch, record, next ? (size_t)(next - record) : SIZE_MAX),
            " \n");
        for (size_t i = 0; i < n_open; i++) {
            if (!open[i]->holds)
                continue;
            /* The SLUID comes before the job's lines, so a later one is another job's. */
            if (!open[i]->n_lines || open[i] == job)
                read_sluid(snapshot->arena, open[i], words);
            read_lines(snapshot->arena, open[i], words);
            open[i]->described = open[i] == job && headings[job - snapshot->jobs] == 1;
        }
    }
}
