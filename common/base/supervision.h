/* What a daemon tells systemd. Under anything else these do nothing. */
#pragma once
#include "base/clock.h"

/* Starts zeroed. */
struct supervision {
    mono_ns period, due_at; /* The period is 0 without a watchdog. */
};

void supervision_ready(struct supervision *supervision);

/* Call it from the loop whose life it vouches for. Returns when it must be called next. */
mono_ns supervision_tick(struct supervision *supervision, mono_ns now);
