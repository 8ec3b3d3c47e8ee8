#include "net/held_replies.h"

#include <uthash.h>

struct held_reply {
    uint64_t waiter;
    struct caller_connection connection;
    struct arena *arena;
    struct reply_frames reply;
    UT_hash_handle hh;
};

void reply_frames_copy(struct arena *arena, struct reply_frames *reply)
{
    for (size_t i = 0; i < reply->count; i++)
        reply->frames[i].data = arena_copy(arena, reply->frames[i].data, reply->frames[i].size);
}

void held_replies_clear(struct held_reply **table)
{
    struct held_reply *held = *table;
    HASH_CLEAR(hh, *table);
    for (struct held_reply *next; held; held = next) {
        next = held->hh.next;
        arena_free(held->arena);
    }
}

void held_replies_add(struct held_reply **table, uint64_t waiter, struct reply_frames reply,
                      struct caller_connection connection)
{
    struct arena *arena = arena_new_sized(2 * sizeof(struct held_reply));
    struct held_reply *held = ARENA_NEW(arena, struct held_reply), *earlier;
    reply_frames_copy(arena, &reply);
    *held = (struct held_reply){waiter, connection, arena, .reply = reply};
    HASH_REPLACE(hh, *table, waiter, sizeof(waiter), held, earlier);
    if (earlier)
        arena_free(earlier->arena);
}

bool held_replies_take(struct held_reply **table, uint64_t waiter, struct arena *arena,
                       struct reply_frames *out)
{
    struct held_reply *held;
    HASH_FIND(hh, *table, &waiter, sizeof(waiter), held);
    if (!held)
        return false;
    *out = held->reply;
    reply_frames_copy(arena, out);
    HASH_DEL(*table, held);
    arena_free(held->arena);
    return true;
}

void held_replies_drop_gone(struct held_reply **table, struct callers *callers, struct core *core,
                            mono_ns now)
{
    for (struct held_reply *held = *table, *next; held; held = next) {
        next = held->hh.next;
        if (callers_is_connected(callers, held->connection))
            continue;
        core_note_waiter_gone(core, held->waiter, now);
        HASH_DEL(*table, held);
        arena_free(held->arena);
    }
}
