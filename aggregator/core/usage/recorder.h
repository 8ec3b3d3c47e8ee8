/* Turns the nodes' loads into batches for the history. Each load is added up in memory, and the
 * nodes are recorded in turn, a few on each tick, so that a crash loses less than a minute. */
#pragma once
#include "core/alloc/source.h"
#include "core/usage/records.h"

/* Starts zeroed, which is off. */
struct recorder {
    const struct alloc *alloc;
    int64_t step_ms;   /* Of the series. 0 while it is off. */
    int64_t offset_ms; /* What the wall clock is ahead of the monotonic one. */
    bool clock_has_jumped;
    bool invents_past; /* New simulated nodes are announced, so that they can be given one. */
    mono_ns now;
    struct history_batch *batch; /* What has not been taken yet, or NULL. */
    mono_ns asked_at, taken_at;  /* When a batch was last asked for, and last given. */

    mono_ns round_started_at, all_recorded_at;
    size_t next_node; /* In this round. */
};

void recorder_start(struct recorder *recorder, const struct alloc *alloc, mono_ns step,
                    bool invents_past, wall_ms time_of_day, mono_ns now);

/* Records all that there is, and turns the recorder off. The last batch is left to be taken. */
void recorder_stop(struct recorder *recorder, mono_ns now);

void recorder_tick(struct recorder *recorder, wall_ms time_of_day, mono_ns now);

/* The node must have been given the load already. */
void recorder_take_load(struct recorder *recorder, struct node *node, const Pb__Load *load);
void recorder_take_holder_record(const struct holder_record *record);

/* These bring the records up to date before a question, as far as that is cheap. The first does so
 * for one node. The second returns how far any record may lag. */
void recorder_hurry_node(struct recorder *recorder, struct node *node, mono_ns now);
uint64_t recorder_hurry_all(struct recorder *recorder, mono_ns now);

/* The batch that is being filled. */
struct history_batch *recorder_batch(struct recorder *recorder);

void recorder_add_question(struct recorder *recorder, struct history_question *question);

/* A batch is due once a second, or as soon as it has a question. NULL if none is. */
struct history_batch *recorder_take_batch(struct recorder *recorder, mono_ns now);
