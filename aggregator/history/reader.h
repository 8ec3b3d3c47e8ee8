/* Answers a question from the history's files, on connections of its own. Any thread may call it.
 */
#pragma once
#include "core/core.h"

/* Fills in the question's answer or its error, but does not mark it as done. If it has found a file
 * damaged, `damage` says how. */
void history_read(const char *folder, mono_ns step, struct history_question *question,
                  struct error *damage);
