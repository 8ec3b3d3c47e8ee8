#include "slurm/job_record.h"

#include "base/text.h"
#include "gres/hostlist.h"
#include "gres/record.h"

#include <string.h>
#include <time.h>

#define MAX_TEXT_BYTES 1024
#define MAX_PENDING_RECORDS 16 /* Each costs a pass over the GPUs when it is explained. */

/* 22.05 does not know ExcNodes, and leaves it empty. */
/* clang-format off */
#define FIELDS(FIELD) \
    FIELD(LABEL, "JobArrayID") \
    FIELD(USER, "UserName") \
    FIELD(STATE, "State") \
    FIELD(REASON, "Reason") \
    FIELD(START, "StartTime") \
    FIELD(END, "EndTime") \
    FIELD(LIMIT, "TimeLimit") \
    FIELD(LEFT, "TimeLeft") \
    FIELD(PARTITION, "Partition") \
    FIELD(ACCOUNT, "Account") \
    FIELD(NAME, "Name") \
    FIELD(PER_NODE, "tres-per-node") \
    FIELD(PER_JOB, "tres-per-job") \
    FIELD(PER_TASK, "tres-per-task") \
    FIELD(PER_SOCKET, "tres-per-socket") \
    FIELD(TRES, "tres-alloc") \
    FIELD(NODES, "NumNodes") \
    FIELD(TASKS, "NumTasks") \
    FIELD(MIN_CPUS, "MinCpus") \
    FIELD(CPUS_PER_GPU, "cpus-per-tres") \
    FIELD(MEMORY_PER_GPU, "mem-per-tres") \
    FIELD(REQUIRED, "ReqNodes") \
    FIELD(EXCLUDED, "ExcNodes") \
    FIELD(RESERVATION, "Reservation") \
    FIELD(DEPENDENCY, "Dependency")
/* clang-format on */

#define AS_ENUM(id, name) FIELD_##id,
enum field {
    FIELDS(AS_ENUM) N_FIELDS
};

char *job_record_format(struct arena *arena, const char *separator)
{
#define AS_NAME(id, name) name,
    static const char *const names[] = {FIELDS(AS_NAME)};
    struct strings parts = {0};
    for (size_t i = 0; i < N_FIELDS; i++)
        strings_add(arena, &parts, arena_concat(arena, names[i], ":", separator));
    return strings_join(arena, parts, ",");
}

/* The number that the text starts with, or 0. The cap keeps products from overflowing. */
static uint64_t leading_number(const char *text)
{
    uint64_t value;
    return text && text_take_u64(&text, &value) && value <= INT32_MAX ? value : 0;
}

/* [DAYS-][HOURS:]MINUTES:SECONDS. False for "UNLIMITED" and other words. */
static bool parse_time_span(struct arena *arena, const char *text, mono_ns *out)
{
    static const mono_ns units[] = {SECOND, MINUTE, HOUR, DAY};
    struct strings parts = strings_split(arena, text, "-:");
    bool valid = parts.count > 1 && parts.count <= ARRAY_LEN(units);
    *out = 0;
    for (size_t i = 0; valid && i < parts.count; i++) {
        uint64_t value;
        valid = text_to_u64(parts.items[i], 10, &value) && value <= 36500;
        *out = valid ? *out + (mono_ns)value * units[parts.count - 1 - i] : 0;
    }
    return valid;
}

/* squeue prints local time. NULL if the text is no time. */
static char *time_in_utc(struct arena *arena, const char *text)
{
    struct tm parts = {.tm_isdst = -1};
    char out[32];
    if (!text || !strptime(text, "%Y-%m-%dT%H:%M:%S", &parts))
        return NULL;
    time_t seconds = mktime(&parts);
    return gmtime_r(&seconds, &parts) && strftime(out, sizeof(out), "%FT%TZ", &parts)
               ? arena_strdup(arena, out)
               : NULL;
}

struct gres_item {
    const char *name, *type;
    uint64_t count; /* 0 if there is no such item. */
};

/* Finds the GPUs or shares in a list such as "gres:gpu:t4:2", "gres/shard" or "cpu=3,gres/gpu=1".
 * Several types add up to a request for any type. */
static struct gres_item find_gres(struct arena *arena, const char *text)
{
    struct gres_item found = {0};
    struct strings items = strings_split(arena, text, ",");
    for (size_t i = 0; i < items.count; i++) {
        const char *item = text_or(text_after(items.items[i], "gres"), items.items[i]);
        struct strings words = strings_split(arena, item, "/:=");
        const char *name = words.count ? words.items[0] : NULL;
        if (!text_equal(name, GRES_GPU) && !text_equal(name, GRES_SHARD) &&
            !text_equal(name, GRES_MPS))
            continue;
        uint64_t count = 1;
        if (words.count > 1 && text_to_u64(words.items[words.count - 1], 10, &count))
            count = leading_number(words.items[--words.count]);
        else
            count = 1;
        found = (struct gres_item){name, words.count > 1 && !found.name ? words.items[1] : NULL,
                                   found.count + count};
    }
    return found;
}

/* Reads "cpu=" or "mem=" from a list of trackable resources. A size comes in MiB. */
static uint64_t find_amount(struct arena *arena, const char *text, const char *key)
{
    static const char units[] = "MGTP";
    struct strings items = strings_split(arena, text, ",");
    for (size_t i = 0; i < items.count; i++) {
        const char *value = text_after(items.items[i], key);
        if (!value)
            continue;
        char *end;
        double amount = strtod(value, &end);
        const char *unit = *end ? strchr(units, *end) : NULL;
        amount *= unit ? (double)(UINT64_C(1) << 10 * (unit - units)) : 1;
        return amount > 0 && amount <= INT32_MAX ? (uint64_t)amount : 0;
    }
    return 0;
}

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static struct job_request read_needs(struct arena *arena, const char *const *fields)
{
    struct job_request needs = {.reservation = fields[FIELD_RESERVATION],
                                .excluded_nodes = fields[FIELD_EXCLUDED]};
    uint64_t nodes = larger(leading_number(fields[FIELD_NODES]), 1);
    needs.nodes = nodes;
    for (enum field field = FIELD_PER_NODE; field <= FIELD_PER_SOCKET; field++) {
        struct gres_item item = find_gres(arena, fields[field]);
        if (!item.count)
            continue;
        needs.gres = item.name;
        needs.type = text_or(needs.type, item.type);
        uint64_t times = field == FIELD_PER_JOB    ? 1
                         : field == FIELD_PER_TASK ? leading_number(fields[FIELD_TASKS])
                                                   : nodes;
        needs.per_node = larger(needs.per_node, field == FIELD_PER_JOB ? 1 : item.count);
        needs.total = larger(needs.total, item.count * larger(times, 1));
    }

    /* A job that counts its GPUs by the job or the task may be spread over more nodes than Slurm
     * shows, and then needs less of each. */
    uint64_t spread = needs.gres ? larger(nodes, needs.total / needs.per_node) : nodes;
    needs.cpus =
        larger(find_amount(arena, fields[FIELD_TRES], "cpu=") / spread,
               larger(leading_number(fields[FIELD_MIN_CPUS]),
                      needs.per_node * find_gres(arena, fields[FIELD_CPUS_PER_GPU]).count));
    needs.memory_bytes =
        MIB * larger(find_amount(arena, fields[FIELD_TRES], "mem=") / spread,
                     needs.per_node * find_gres(arena, fields[FIELD_MEMORY_PER_GPU]).count);
    parse_time_span(arena, fields[FIELD_LIMIT], &needs.time_limit);

    struct error err;
    const struct hostlist *required =
        fields[FIELD_REQUIRED] ? hostlist_parse(arena, fields[FIELD_REQUIRED], &err) : NULL;
    if (required && hostlist_count(required) >= nodes)
        needs.only_nodes = fields[FIELD_REQUIRED];
    return needs;
}

static enum job_phase phase_of(const char *state)
{
    static const char *pending[] = {"PENDING",       "REQUEUED",     "REQUEUE_FED", "REQUEUE_HOLD",
                                    "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING"};
    static const char *running[] = {"RUNNING",  "CONFIGURING", "SUSPENDED",     "STOPPED",
                                    "RESIZING", "SIGNALING",   "POWER_UP_NODE", "UPDATE_DB"};
    if (strings_contain((struct strings){pending, ARRAY_LEN(pending)}, state))
        return JOB_PENDING;
    return strings_contain((struct strings){running, ARRAY_LEN(running)}, state) ? JOB_RUNNING
                                                                                 : JOB_ENDED;
}

static void add_record(struct job_lookup *lookup, const char *const *borrowed)
{
    struct arena *arena = lookup->arena;
    const char *fields[N_FIELDS];
    for (size_t i = 0; i < N_FIELDS; i++)
        fields[i] = borrowed[i] ? arena_strdup(arena, borrowed[i]) : NULL;
    struct job_record record = {
        .label = fields[FIELD_LABEL],
        .user = fields[FIELD_USER],
        .state = gres_type_of_model(arena, fields[FIELD_STATE]),
        .phase = phase_of(fields[FIELD_STATE]),
        .needs = read_needs(arena, fields),
        .name = fields[FIELD_NAME],
        .account = fields[FIELD_ACCOUNT],
        .partition = fields[FIELD_PARTITION],
        .reason = fields[FIELD_REASON],
        .dependency = fields[FIELD_DEPENDENCY],
        .start_time = time_in_utc(arena, fields[FIELD_START]),
        .end_time = time_in_utc(arena, fields[FIELD_END]),
    };
    record.has_time_left = parse_time_span(arena, fields[FIELD_LEFT], &record.time_left);
    ARENA_APPEND(arena, lookup->records, lookup->n_records, record);
}

/* One record stands for all the tasks or parts that have ended. It has completed only if each has,
 * and it ends with the last. */
static void merge_ended(struct job_lookup *lookup, const char *const *fields, struct arena *scratch)
{
    struct job_record *record = lookup->records;
    while (record->phase != JOB_ENDED)
        record++;
    if (text_equal(record->state, "completed") && !text_equal(fields[FIELD_STATE], "COMPLETED"))
        record->state = gres_type_of_model(lookup->arena, fields[FIELD_STATE]);
    const char *end_time = time_in_utc(scratch, fields[FIELD_END]);
    if (end_time && text_compare(end_time, text_or(record->end_time, "")) > 0)
        record->end_time = arena_strdup(lookup->arena, end_time);
}

/* Reads one record's fields, with NULL for those that have no value. Returns the rest of the text,
 * or NULL if it has no whole record. */
static const char *split_record(struct arena *arena, const char *text, const char *separator,
                                const char **fields)
{
    for (size_t i = 0; i < N_FIELDS; i++) {
        const char *end = strstr(text, separator);
        if (!end)
            return NULL;
        size_t length = (size_t)(end - text);
        const char *value = text_clean(
            arena_strndup(arena, text, length < MAX_TEXT_BYTES ? length : MAX_TEXT_BYTES));
        bool unset = i != FIELD_NAME && (text_equal(value, "(null)") || text_equal(value, "N/A"));
        fields[i] = *value && !unset ? value : NULL;
        text = end + strlen(separator);
    }
    return fields[FIELD_LABEL] && fields[FIELD_USER] && fields[FIELD_STATE] ? text : NULL;
}

bool job_record_parse(struct job_lookup *lookup, const char *text, const char *separator)
{
    AUTO(arena) scratch = arena_new();
    size_t kept[JOB_RUNNING + 1] = {0};
    while (*(text += strspn(text, "\n"))) {
        const char *fields[N_FIELDS];
        arena_reset(scratch);
        text = split_record(scratch, text, separator, fields);
        if (!text)
            return false;
        /* squeue lists all the components of a heterogeneous job when it is asked for one. */
        if (strchr(lookup->id, '+') && !text_equal(fields[FIELD_LABEL], lookup->id))
            continue;
        enum job_phase phase = phase_of(fields[FIELD_STATE]);
        if (kept[phase]++ < (phase == JOB_PENDING ? MAX_PENDING_RECORDS : 1))
            add_record(lookup, fields);
        else if (phase == JOB_ENDED)
            merge_ended(lookup, fields, scratch);
    }
    return true;
}
