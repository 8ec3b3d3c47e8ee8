/* Fetches from the aggregator what jobs, users and holders use, which the stream does not carry.
 * A thread does the asking, so that a slow aggregator never stalls the screen or the keys. */
#pragma once
#include "base/clock.h"
#include "cli/invocation.h"

/* What the screen needs now. The texts are borrowed, and NULL selects everything. */
struct usage_question {
    enum {
        USAGE_NOTHING,
        USAGE_OF_JOBS,
        USAGE_OF_USERS,
        USAGE_OF_HOLDERS, /* Of each holder on each GPU. */
    } kind;
    const char *node, *job, *user;
};

/* An optional number, or NAN. Throughout `top`, NAN means unknown. */
#define FIGURE(message, field)                                                                     \
    ((message) && (message)->has_##field ? (double)(message)->field : (double)__builtin_nan(""))

/* A holder on one GPU has only the first two. */
struct usage_figures {
    double busy_percent, memory_bytes;
    double jobs, gpus, shares, gpus_idle, gpus_unclaimed;
};

struct usage;

/* `call` must have a client, which nothing else may use meanwhile. `watched` has the nodes and
 * labels that are watched. Both are borrowed. */
struct usage *usage_new(const struct invocation *call, const Pb__Filter *watched);
void usage_free(struct usage *usage); /* Waits for a request that is under way. */

/* Collects an answer that has arrived, and asks again if the question is new or the answer is due
 * for renewal. It does not block. Returns true for the first answer to a question, which should be
 * shown at once. */
bool usage_update(struct usage *usage, struct usage_question question, mono_ns now);
bool usage_is_waiting(const struct usage *usage);

/* These return NULL if the latest answer has no such entry, or the latest request failed. What they
 * return is valid until the next usage_update. */
const struct usage_figures *usage_of_job(const struct usage *usage, const char *id);
const struct usage_figures *usage_of_user(const struct usage *usage, const char *name);
const struct usage_figures *usage_of_holder(const struct usage *usage, const Pb__Gpu *gpu,
                                            const Pb__Holder *holder);
