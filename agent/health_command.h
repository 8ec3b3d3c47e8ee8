/* `gpuroll-agent health`: one line and an exit status, for a prolog or a node's health check. */
#pragma once
#include "settings.h"

MUST_USE bool health_run(const struct flags *flags, const struct settings *settings,
                         struct error *err);
