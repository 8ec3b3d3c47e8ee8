/* Answers the questions about the past. Each function reads the files on connections of its own, so
 * any thread may call it. */
#pragma once
#include "history/ledger_scan.h"

struct reading {
    struct history_question *question;
    int64_t step_ms;                            /* Of the series. */
    struct history_file ledger, series, faults; /* Those that the question needs are open. */
    const char *folder;
};

/* These fill in the question's reply, or else its error or that of a file. */
void read_report(struct reading *reading);
void read_job(struct reading *reading);
void read_idle(struct reading *reading);
void read_series(struct reading *reading);
void read_faults(struct reading *reading);

/* Fails the question if the latest use was not stored, for an answer that depends on that. */
static inline bool reading_is_current(const struct reading *reading)
{
    struct history_question *question = reading->question;
    return !question->failure ||
           FAIL(&question->err, ERR_REFUSED, "the history is not recorded: %s", question->failure);
}

/* For a job of one task that has ended. The summary's GPUs must be sorted, and be at least one. */
void read_stragglers(struct reading *reading, const struct job_summary *summary,
                     Pb__JobOutput *reply);
