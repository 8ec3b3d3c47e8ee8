/* `faults`: a page of the log. */
#include "base/text.h"
#include "history/answers.h"
#include "history/calendar.h"
#include "history/fault_file.h"
#include "wire/decode.h"

#include <inttypes.h>

#define PAGE_ROWS 1000

static bool read_token(const char *token, struct fault_row *after, struct error *err)
{
    uint64_t time, id;
    *after = (struct fault_row){.time = INT64_MIN};
    if (!token)
        return true;
    if (!text_take_u64(&token, &time) || !text_to_u64(text_after(token, "/"), 10, &id) ||
        time > INT64_MAX || id > INT64_MAX)
        return FAIL(err, ERR_INVALID, "the page token is not one that this aggregator gave");
    *after = (struct fault_row){.id = (int64_t)id, .time = (wall_ms)time};
    return true;
}

/* An empty set has everything. */
static bool has(const struct hash_map *words, const char *word)
{
    return !words->count || (word && hash_map_has(words, hash_text(0, word)));
}

/* An array's id names all its tasks. */
static bool has_job(struct arena *arena, const struct hash_map *ids, const char *list)
{
    struct strings jobs = strings_split(arena, ids->count ? list : NULL, ",");
    for (size_t i = 0; i < jobs.count; i++)
        if (has(ids, jobs.items[i]) ||
            has(ids, arena_strndup(arena, jobs.items[i], strcspn(jobs.items[i], "_+"))))
            return true;
    return !ids->count;
}

static bool is_on(const struct hostlist *nodes, const Pb__LoggedFault *fault)
{
    return !nodes || hostlist_contains(nodes, text_or(fault->node, "")) ||
           (fault->moved_to && hostlist_contains(nodes, fault->moved_to));
}

void read_faults(struct reading *reading)
{
    struct history_question *question = reading->question;
    const Pb__FaultsRequest *request = question->request->faults;
    struct arena *arena = question->arena;
    Pb__Filter filter = PB__FILTER__INIT;
    filter.nodes = request->nodes;
    struct selection selection;
    struct fault_row row;
    if (!selection_read(question, &filter, request->since, request->until, 30, &selection,
                        &question->err) ||
        !read_token(request->page_token, &row, &question->err))
        return;
    struct hash_map cards = hash_map_of_words(arena, request->cards),
                    codes = hash_map_of_words(arena, request->codes),
                    jobs = hash_map_of_words(arena, request->jobs);

    Pb__FaultsReply *reply = question->reply->faults = PB_NEW(arena, faults_reply);
    reply->since = calendar_format_time(arena, selection.since);
    reply->until = calendar_format_time(arena, request->until ? selection.until : question->now);
    sqlite3_stmt *rows =
        fault_file_select(&reading->faults, NULL, selection.since, selection.until, row);
    AUTO(arena) scratch = arena_new();
    for (; fault_file_next(&reading->faults, rows, scratch, &row); arena_reset(scratch)) {
        Pb__LoggedFault *fault = row.fault;
        /* Names go first, so that selecting by a job tells nothing of other users' jobs. */
        if (question->hides_names && !(fault->user && text_equal(fault->user, question->only_user)))
            fault->job = fault->user = NULL;
        if (!is_on(selection.nodes, fault) || !has(&codes, fault->code) ||
            !(has(&cards, fault->uuid) || has(&cards, fault->serial)) ||
            !has_job(scratch, &jobs, fault->job))
            continue;
        PB_ADD(arena, reply, faults, message_copy(arena, &fault->base));
        if (reply->n_faults == PAGE_ROWS) {
            reply->next_page_token = arena_printf(arena, "%" PRId64 "/%" PRId64, row.time, row.id);
            break;
        }
    }
}
