/* The latest events, for `gpuroll events`. They are numbered from 0, and the oldest make way. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

#define HISTORY_EVENTS 20000

struct past_event {
    mono_ns at;
    struct bytes packed;
};

struct history {
    struct past_event ring[HISTORY_EVENTS];
    uint64_t first, end;    /* The numbers that it holds. */
    mono_ns complete_since; /* Nothing later has been lost. */
};

struct history *history_new(mono_ns now);
void history_free(struct history *history);
void history_add(struct history *history, const Pb__Event *event, mono_ns now);
