/* `gpuroll-agent capture`: a tarball of just what the agent read, which --sysroot replays. */
#pragma once
#include "collector.h"

MUST_USE bool capture_run(const struct collector_options *options, const char *file,
                          struct error *err);
