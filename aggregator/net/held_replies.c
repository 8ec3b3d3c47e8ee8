#include "net/held_replies.h"

#include <uthash.h>

#define CLIENTS_PER_WAITER 4

struct held_reply {
    struct arena *arena; /* It holds just this struct. */
    uint64_t waiter;
    size_t count; /* At least 1. */
    struct client {
        struct arena *arena;
        struct caller_connection connection;
        struct reply_frames *reply;
    } clients[CLIENTS_PER_WAITER]; /* The oldest comes first. */
    UT_hash_handle hh;
};

void reply_frames_copy(struct arena *arena, struct reply_frames *reply)
{
    for (size_t i = 0; i < reply->count; i++)
        reply->frames[i].data = arena_copy(arena, reply->frames[i].data, reply->frames[i].size);
}

static void drop_client(struct held_reply *held, size_t index)
{
    struct client *client = &held->clients[index];
    arena_free(client->arena);
    memmove(client, client + 1, (--held->count - index) * sizeof(*client));
}

void held_replies_clear(struct held_reply **table)
{
    struct held_reply *held = *table;
    HASH_CLEAR(hh, *table);
    for (struct held_reply *next; held; held = next) {
        next = held->hh.next;
        while (held->count)
            drop_client(held, 0);
        arena_free(held->arena);
    }
}

void held_replies_add(struct held_reply **table, uint64_t waiter, struct reply_frames reply,
                      struct caller_connection connection)
{
    struct held_reply *held;
    HASH_FIND(hh, *table, &waiter, sizeof(waiter), held);
    if (!held) {
        struct arena *own = arena_new_sized(sizeof(*held));
        held = ARENA_NEW(own, struct held_reply);
        *held = (struct held_reply){own, .waiter = waiter};
        HASH_ADD(hh, *table, waiter, sizeof(waiter), held);
    }
    for (size_t i = held->count; i--;)
        if (held->clients[i].connection.number == connection.number)
            drop_client(held, i);
    if (held->count == CLIENTS_PER_WAITER)
        drop_client(held, 0);
    struct arena *arena = arena_new_sized(2 * sizeof(reply));
    reply_frames_copy(arena, &reply);
    held->clients[held->count++] =
        (struct client){arena, connection, arena_copy(arena, &reply, sizeof(reply))};
}

bool held_replies_take(struct held_reply **table, uint64_t waiter, struct arena *arena,
                       struct reply_frames *out)
{
    struct held_reply *held;
    HASH_FIND(hh, *table, &waiter, sizeof(waiter), held);
    if (!held)
        return false;
    *out = *held->clients[0].reply;
    reply_frames_copy(arena, out);
    drop_client(held, 0);
    if (!held->count) {
        HASH_DEL(*table, held);
        arena_free(held->arena);
    }
    return true;
}

void held_replies_drop_gone(struct held_reply **table, struct callers *callers, struct core *core,
                            mono_ns now)
{
    for (struct held_reply *held = *table, *next; held; held = next) {
        next = held->hh.next;
        for (size_t i = held->count; i--;)
            if (!callers_is_connected(callers, held->clients[i].connection))
                drop_client(held, i);
        if (held->count)
            continue;
        core_note_waiter_gone(core, held->waiter, now);
        HASH_DEL(*table, held);
        arena_free(held->arena);
    }
}
