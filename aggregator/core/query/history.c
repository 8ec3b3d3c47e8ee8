/* `report`, `history` and `faults`. The core decides what the caller may see, and the history
 * answers. */
#include "base/text.h"
#include "core/query/handlers.h"
#include "core/query/past.h"
#include "core/usage/report.h"
#include "wire/degraded.h"

/* `about_people` says whether the request itself is. Such a one gets only the caller's own use
 * where names are hidden. */
static bool check_access(const struct query *query, const Pb__Filter *filter, bool about_people)
{
    struct filter compiled;
    if (!filter_compile(query->arena, filter, false, &compiled, query->err))
        return false;
    if (filter_judges_state(&compiled) || compiled.given->has_held)
        return FAIL(
            query->err, ERR_INVALID,
            "the past can be selected only by nodes, labels, type, partitions, users and jobs");
    about_people = about_people || filter_names_holders(&compiled) || compiled.partitions.count;
    return !query->hide_names || !about_people ||
           (query->caller->name &&
            (!compiled.users.count || query_shows_user(query, compiled.given->users))) ||
           FAIL(query->err, ERR_REFUSED, "this site hides users and jobs from readers");
}

Pb__ReportReply *answer_report(const struct query *query, const Pb__ReportRequest *request)
{
    unsigned by;
    size_t sort_by;
    bool asked =
        report_read_request(query->arena, request, &by, &sort_by, query->err) &&
        filter_check_list("accounts", request->accounts, query->err) &&
        check_access(query, request->filter,
                     by & BY_OWNER || strings_split(query->arena, request->accounts, ",").count) &&
        past_ask(query, NULL, false);
    return asked ? PB_NEW(query->arena, report_reply) : NULL;
}

Pb__HistoryReply *answer_history(const struct query *query, const Pb__HistoryRequest *request)
{
    bool asked = check_access(query, request->filter, false) && past_ask(query, NULL, false);
    return asked ? PB_NEW(query->arena, history_reply) : NULL;
}

static bool check_codes(const struct query *query, const char *list)
{
    struct strings codes = strings_split(query->arena, list, ","), known = degraded_finding_codes();
    for (size_t i = 0; i < codes.count; i++)
        if (!text_equal(codes.items[i], XID_CODE) && !strings_contain(known, codes.items[i]))
            return FAIL(query->err, ERR_INVALID,
                        "'%.100s' is neither 'xid' nor a finding about hardware; %s",
                        codes.items[i], text_suggest(query->arena, codes.items[i], known));
    return true;
}

Pb__FaultsReply *answer_faults(const struct query *query, const Pb__FaultsRequest *request)
{
    Pb__Filter filter = PB__FILTER__INIT;
    filter.nodes = request->nodes;
    filter.labels = request->labels;
    filter.jobs = request->jobs;
    bool asked = filter_check_list("cards", request->cards, query->err) &&
                 filter_check_list("codes", request->codes, query->err) &&
                 check_codes(query, request->codes) && check_access(query, &filter, false) &&
                 past_ask(query, NULL, false);
    return asked ? PB_NEW(query->arena, faults_reply) : NULL;
}
