#include "history/reader.h"

#include "history/answers.h"
#include "history/fault_file.h"
#include "history/series_file.h"

static bool selects_people(const Pb__Filter *filter)
{
    return filter && (filter->users || filter->jobs || filter->partitions);
}

static void answer(struct reading *reading, const char *folder)
{
    struct history_question *question = reading->question;
    const Pb__Request *request = question->request;
    bool series = request->query_case == PB__REQUEST__QUERY_HISTORY;
    if (!question->reply) {
        question->reply = PB_NEW(question->arena, reply);
        question->reply->answer_case = (Pb__Reply__AnswerCase)request->query_case;
    }
    if (request->query_case == PB__REQUEST__QUERY_FAULTS) {
        if (history_file_open_to_read(&reading->faults, folder, &fault_format,
                                      &question->abandoned))
            read_faults(reading);
        return;
    }
    if ((!series || selects_people(request->history->filter)) &&
        !history_file_open_to_read(&reading->ledger, folder, &ledger_format, &question->abandoned))
        return;
    if (request->query_case == PB__REQUEST__QUERY_REPORT)
        read_report(reading);
    else if (request->query_case == PB__REQUEST__QUERY_JOB)
        read_job(reading);
    else if (request->query_case == PB__REQUEST__QUERY_IDLE)
        read_idle(reading);
    else if (history_file_open_to_read(&reading->series, folder, &series_format,
                                       &question->abandoned))
        read_series(reading);
}

void history_read(const char *folder, mono_ns step, struct history_question *question,
                  struct error *damage)
{
    struct reading reading = {question, .step_ms = step / MILLISECOND, .folder = folder};
    answer(&reading, folder);
    const struct error *failure =
        reading.ledger.err.code ? &reading.ledger.err : &reading.series.err;
    failure = reading.faults.err.code ? &reading.faults.err : failure;
    *damage = failure->code == ERR_INVALID ? *failure : (struct error){ERR_NONE};
    if (failure->code)
        error_set(&question->err, ERR_REFUSED, "the history cannot be read: %s", failure->message);
    history_file_close(&reading.ledger);
    history_file_close(&reading.series);
    history_file_close(&reading.faults);
    if (!question->err.code && question->request->query_case != PB__REQUEST__QUERY_IDLE)
        question->packed = message_pack(question->arena, &question->reply->base);
}
