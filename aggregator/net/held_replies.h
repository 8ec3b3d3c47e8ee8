/* Where to send the replies that the core holds back for the requests in its queue. */
#pragma once
#include "core/core.h"
#include "net/callers.h"

#define MAX_FRAMES ARRAY_LEN(((struct frames *)NULL)->parts)

/* An envelope, and then the reply. */
struct reply_frames {
    struct bytes frames[MAX_FRAMES];
    size_t count;
};

void reply_frames_copy(struct arena *arena, struct reply_frames *reply);

/* A table starts as NULL. */
struct held_reply;

void held_replies_clear(struct held_reply **table);

/* Copies `reply`. It takes the place of an earlier one to the same connection. Two clients that use
 * one key are one waiter, so a few connections can each have a reply. */
void held_replies_add(struct held_reply **table, uint64_t waiter, struct reply_frames reply,
                      struct caller_connection connection);

/* Moves one of the waiter's replies into `arena`. False if it has none. */
MUST_USE bool held_replies_take(struct held_reply **table, uint64_t waiter, struct arena *arena,
                                struct reply_frames *out);

/* Drops those whose client has gone, and tells the core of each waiter that has none left. */
void held_replies_drop_gone(struct held_reply **table, struct callers *callers, struct core *core,
                            mono_ns now);
