/* `gpuroll-agent show`: the node as its agent sees it, with no aggregator. */
#pragma once
#include "settings.h"

MUST_USE bool show_run(const struct flags *flags, const struct settings *settings,
                       struct error *err);
