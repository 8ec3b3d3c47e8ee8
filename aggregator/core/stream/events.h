/* Describes a change as events, in fields for programs and in words for people. */
#pragma once
#include "core/stream/published.h"

/* Adds events to `change`. */
struct event_writer {
    struct arena *arena;
    const struct node *node; /* NULL for findings that belong to no node. */
    Pb__Change *change;
};

PRINTF_LIKE(3, 4)
Pb__Event *events_add(const struct event_writer *writer, const char *kind, const char *format, ...);

struct gpu_change {
    const struct gpu *gpu;
    const Pb__Gpu *row;
    const struct published_gpu *before, *after; /* The first is zeroed for a new GPU. */
    struct holder_changes holders;
};

void events_add_gpu_changes(const struct event_writer *writer, const struct gpu_change *change,
                            bool hide_names);
void events_add_claim_of_gone_gpu(const struct event_writer *writer,
                                  const struct holder_change *claim, bool hide_names);

void events_add_finding_changes(const struct event_writer *writer, const Pb__ProblemsReply *before,
                                const Pb__ProblemsReply *after);

/* Sets `by`, and ends the message with it. */
void events_set_author(struct arena *arena, Pb__Event *event, const char *by);

/* For a caller who may not see what the stream shows: takes out whatever can name a user or job. */
void events_hide_names(struct arena *arena, Pb__Event *event);
