/* `gpuroll-agent freq`: check, resolve, set and reset. */
#pragma once
#include "settings.h"

MUST_USE bool freq_run(const struct flags *flags, const struct settings *settings,
                       struct error *err);
