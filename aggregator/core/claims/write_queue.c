#include "core/claims/write_queue.h"

#include <stdio.h>

static void write_free(struct write *write)
{
    free((void *)write->value.data);
    free(write);
}

/* Empties a table, and gives what it held as a list. */
static struct write *unhash(struct write **table)
{
    struct write *first = *table;
    HASH_CLEAR(hh, *table);
    return first;
}

static void free_all(struct write **table)
{
    for (struct write *write = unhash(table), *next; write; write = next) {
        next = write->hh.next;
        write_free(write);
    }
}

void write_queue_clear(struct write_queue *writes)
{
    free_all(&writes->waiting);
    free_all(&writes->in_flight);
}

static uint64_t enqueue(struct write_queue *writes, Pb__Stored__ValueCase kind, const char *name,
                        struct bytes value)
{
    const char *member =
        protobuf_c_message_descriptor_get_field(&pb__stored__descriptor, kind)->name;
    size_t size = strlen(member) + strlen(name) + sizeof("/");
    struct write *write = xcalloc(1, sizeof(*write) + size), *old;
    snprintf(write->key, size, "%s/%s", member, name);
    write->value = value;
    HASH_REPLACE_STR(writes->waiting, key, write, old);
    if (old)
        write_free(old);
    return writes->started + 1;
}

uint64_t write_queue_put(struct write_queue *writes, const char *name, const Pb__Stored *value)
{
    uint8_t *data = xrealloc(NULL, pb__stored__get_packed_size(value));
    return enqueue(writes, value->value_case, name,
                   (struct bytes){data, pb__stored__pack(value, data)});
}

uint64_t write_queue_delete(struct write_queue *writes, Pb__Stored__ValueCase kind,
                            const char *name)
{
    return enqueue(writes, kind, name, (struct bytes){0});
}

void write_queue_cancel(struct write_queue *writes, const char *key)
{
    struct write *write;
    HASH_FIND_STR(writes->waiting, key, write);
    if (write) {
        HASH_DEL(writes->waiting, write);
        write_free(write);
    }
}

const struct write *write_queue_start(struct write_queue *writes)
{
    if (writes->in_flight || !writes->waiting)
        return NULL;
    writes->started++;
    return writes->in_flight = TAKE(writes->waiting);
}

void write_queue_finish(struct write_queue *writes, bool committed)
{
    for (struct write *write = unhash(&writes->in_flight), *next, *newer; write; write = next) {
        next = write->hh.next;
        HASH_FIND_STR(writes->waiting, write->key, newer);
        if (committed || newer)
            write_free(write);
        else
            HASH_ADD_STR(writes->waiting, key, write);
    }
}
