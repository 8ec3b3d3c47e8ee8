#include "core/usage/report.h"

#include "base/text.h"
#include "wire/load.h"

/* In the order of the bits of enum report_field. */
static const char *field_words[] = {"user", "account", "partition", "type", "node", "job", "day"};

static const char *sort_words[] = {"gpu_hours", "idle_hours", "busy_hours", "energy_kwh", "jobs"};
static const enum use_sum sort_sums[] = {SUM_HELD_MS, SUM_IDLE_MS, SUM_BUSY_MS, SUM_JOULES};

static bool find_word(struct arena *arena, struct strings known, const char *word, const char *verb,
                      size_t *out, struct error *err)
{
    for (*out = 0; *out < known.count; ++*out)
        if (text_equal(word, known.items[*out]))
            return true;
    return FAIL(err, ERR_INVALID, "cannot %s by '%.100s'; %s", verb, word,
                text_suggest(arena, word, known));
}

bool report_read_request(struct arena *arena, const Pb__ReportRequest *request, unsigned *by,
                         size_t *sort_by, struct error *err)
{
    struct strings fields = {field_words, ARRAY_LEN(field_words)};
    struct strings words =
        strings_split(arena, strings_join(arena, PB_STRINGS(request, by), ","), ",");
    *by = words.count ? 0 : BY_USER;
    for (size_t i = 0, bit; i < words.count; i++) {
        if (!find_word(arena, fields, words.items[i], "group", &bit, err))
            return false;
        *by |= 1U << bit;
    }
    if (*by & BY_JOB)
        *by |= BY_OWNER;
    if (request->has_limit && (!request->limit || request->limit > REPORT_MAX_ROWS))
        return FAIL(err, ERR_INVALID, "the limit must be from 1 to %d rows", REPORT_MAX_ROWS);
    return find_word(arena, (struct strings){sort_words, ARRAY_LEN(sort_words)},
                     text_or(request->sort, sort_words[0]), "sort", sort_by, err);
}

static bool rows_have_capacity(const struct use_report *report)
{
    return !report->selects_owners && !(report->by & BY_OWNER);
}

struct report_group *report_find_group(struct use_report *report, const struct report_key *key)
{
    unsigned by = report->by;
    const struct use_owner *owner = key->owner;
    if (owner->kind == USE_CAPACITY && !rows_have_capacity(report))
        return NULL;
    const int64_t numbers[] = {owner->simulated, by & BY_DAY ? key->day : 0,
                               by & BY_JOB && owner->kind != USE_UNCLAIMED ? key->run : 0};
    const char *texts[] = {owner->user, owner->account, owner->partition, key->type, key->node};
    uint64_t hash = hash_bytes(0, numbers, sizeof(numbers));
    for (size_t bit = 0; bit < ARRAY_LEN(texts); bit++)
        hash = by & 1U << bit ? hash_text(hash + bit, texts[bit]) : hash;

    struct report_group *group = hash_map_get(&report->by_key, hash);
    if (!group) {
        group = ARENA_NEW(report->arena, struct report_group);
        group->key = *key;
        hash_map_put(report->arena, &report->by_key, hash, group);
        ARENA_APPEND(report->arena, report->groups, report->n_groups, group);
    }
    return group;
}

void report_add(struct use_report *report, struct report_group *group,
                const struct use_owner *owner, const struct use_sums *sums)
{
    if (!group)
        return;
    report->any_simulated |= owner->simulated;
    use_sums_add(owner->kind == USE_CAPACITY ? &group->capacity : &group->sums, sums);
    if (owner->kind == USE_UNCLAIMED)
        group->unclaimed_ms += sums->of[SUM_HELD_MS];
}

void report_count_run(struct use_report *report, struct report_group *group, int64_t run)
{
    if (report->by & BY_JOB && group != &report->total)
        group->jobs = 1;
    else
        group->jobs += hash_map_put(report->arena, &report->counted,
                                    hash_number((uintptr_t)group, (uint64_t)run), NULL);
}

/* Whatever is not grouped by is alike, or is the same in every run of the query. */
static int compare_groups(const void *left, const void *right)
{
    const struct report_group *a = *(struct report_group *const *)left,
                              *b = *(struct report_group *const *)right;
    int order = COMPARE(a->key.day, b->key.day);
    order = order ? order : COMPARE(b->rank, a->rank);
    order = order ? order : text_compare(a->key.node, b->key.node);
    order = order ? order : text_compare(a->key.type, b->key.type);
    order = order ? order : text_compare(a->key.owner->user, b->key.owner->user);
    return order ? order : COMPARE(a->key.run, b->key.run);
}

void report_sort(struct use_report *report, size_t sort_by)
{
    for (size_t i = 0; i < report->n_groups; i++) {
        struct report_group *group = report->groups[i];
        group->key.day = report->by & BY_DAY ? group->key.day : 0;
        group->rank = sort_by < ARRAY_LEN(sort_sums) ? (double)group->sums.of[sort_sums[sort_by]]
                                                     : group->jobs;
    }
    sort(report->groups, report->n_groups, sizeof(*report->groups), compare_groups);
}

/* Sums are rounded one by one, so a part could otherwise be a millisecond more than its whole.
 * The busy time is no such part, since a share can work more than its part of the GPU. */
double use_hours(const struct use_sums *sums, enum use_sum which)
{
    uint64_t ms = sums->of[which];
    for (size_t whole = 0; which != SUM_BUSY_MS && whole < which && whole <= SUM_MEASURED_MS;
         whole++)
        ms = sums->of[whole] < ms ? sums->of[whole] : ms;
    return (double)ms / MS_PER_HOUR;
}

bool use_percent(const struct use_sums *sums, enum use_sum part, enum use_sum whole, double *out)
{
    if (sums->of[whole])
        *out = load_round_percent(100 * (double)sums->of[part] / (double)sums->of[whole]);
    return sums->of[whole] > 0;
}

/* A GPU whose load is unknown is taken to be as busy as the others, and not as idle. */
static void describe_capacity(const struct report_group *group, Pb__ReportRow *row)
{
    const uint64_t *of = group->sums.of;
    const uint64_t *capacity = group->capacity.of;
    PB_SET(row, capacity_hours, (double)capacity[SUM_HELD_MS] / MS_PER_HOUR);
    if (!capacity[SUM_HELD_MS])
        return;
    uint64_t watched = of[SUM_WATCHED_MS] + capacity[SUM_WATCHED_MS];
    double held = 100 * (double)watched / (double)capacity[SUM_HELD_MS];
    PB_SET(row, held_percent, load_round_percent(held));
    uint64_t measured = of[SUM_MEASURED_MS] + capacity[SUM_MEASURED_MS],
             busy = of[SUM_BUSY_MS] + capacity[SUM_BUSY_MS];
    if (measured)
        PB_SET(row, utilization_percent,
               load_round_percent(held * (double)busy / (double)measured));
    else if (!watched)
        PB_SET(row, utilization_percent, 0);
}

Pb__ReportRow *report_describe(const struct use_report *report, const struct report_group *group)
{
    Pb__ReportRow *row = PB_NEW(report->arena, report_row);
    bool total = group == &report->total;
    const struct use_owner *owner = group->key.owner;
    if (!total) {
        row->user = report->by & BY_USER ? (char *)owner->user : NULL;
        row->account = report->by & BY_ACCOUNT ? (char *)owner->account : NULL;
        row->partition = report->by & BY_PARTITION ? (char *)owner->partition : NULL;
        row->type = report->by & BY_TYPE ? (char *)group->key.type : NULL;
        row->node = report->by & BY_NODE ? (char *)group->key.node : NULL;
    }
    row->has_simulated = row->simulated = total ? report->any_simulated : owner->simulated;
    PB_SET(row, jobs, group->jobs);
    USE_DESCRIBE(row, &group->sums);
    PB_SET(row, unclaimed_hours, (double)group->unclaimed_ms / MS_PER_HOUR);
    if (total ? !report->selects_owners : rows_have_capacity(report))
        describe_capacity(group, row);
    return row;
}
