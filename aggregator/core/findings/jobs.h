/* Finds jobs on failed GPUs, and processes that no job accounts for. */
#pragma once
#include "core/findings/list.h"

void findings_check_jobs(const struct finding_list *list);

/* Whether a finding with this code is one of those, which name users and give measurements. */
bool findings_are_about_jobs(const char *code);
