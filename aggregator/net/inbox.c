#include "net/inbox.h"

#include "base/units.h"
#include "wire/report.h"

#include <assert.h>
#include <uthash.h>

/* Past the first, there is room only for connections that have nothing else waiting. */
#define SHARED_BYTES (64 * MIB)
#define MAX_BYTES (96 * MIB)
#define OVERHEAD_BYTES 128 /* Of libzmq and malloc, for each load. */

struct sender {
    const void *marker; /* All messages of a connection share this pointer, and keep it alive. */
    size_t waiting;
    UT_hash_handle hh;
};

struct slot {
    zmq_msg_t topic, load;
    struct sender *sender;
    mono_ns added_at, arrived_after;
    UT_hash_handle hh;
    uint8_t key[]; /* The marker, and then the topic. */
};

struct inbox {
    struct slot *slots; /* In order of turn. */
    struct sender *senders;
    size_t bytes;
    mono_ns full_since; /* While loads find no room, since when; else 0. */
};

struct inbox *inbox_new(void)
{
    return xcalloc(1, sizeof(struct inbox));
}

void inbox_free(struct inbox *inbox)
{
    struct frames frames;
    for (mono_ns unused; inbox && inbox_take(inbox, &frames, &unused);)
        frames_close(&frames);
    free(inbox);
}

static size_t size_of(const zmq_msg_t *topic, const zmq_msg_t *load)
{
    return sizeof(struct slot) + OVERHEAD_BYTES + 2 * zmq_msg_size(topic) + zmq_msg_size(load);
}

static bool add_slot(struct inbox *inbox, struct frames *frames, const void *marker,
                     struct bytes key, mono_ns arrived_after, mono_ns now)
{
    struct sender *sender;
    HASH_FIND_PTR(inbox->senders, &marker, sender);
    size_t size = size_of(&frames->parts[0], &frames->parts[1]);
    if (inbox->bytes + size > (sender ? SHARED_BYTES : MAX_BYTES)) {
        inbox->full_since = inbox->full_since ? inbox->full_since : inbox_waiting_since(inbox);
        return false;
    }
    if (!sender) {
        sender = xcalloc(1, sizeof(*sender));
        sender->marker = marker;
        HASH_ADD_PTR(inbox->senders, marker, sender);
    }
    struct slot *slot = xcalloc(1, sizeof(*slot) + key.size);
    zmq_msg_init(&slot->topic);
    zmq_msg_init(&slot->load);
    zmq_msg_move(&slot->topic, &frames->parts[0]);
    zmq_msg_move(&slot->load, &frames->parts[1]);
    slot->sender = sender;
    slot->added_at = now;
    slot->arrived_after = arrived_after;
    memcpy(slot->key, key.data, key.size);
    HASH_ADD_KEYPTR(hh, inbox->slots, slot->key, key.size, slot);
    sender->waiting++;
    inbox->bytes += size;
    return true;
}

bool inbox_add(struct inbox *inbox, struct frames *frames, mono_ns arrived_after, mono_ns now)
{
    /* A longer topic names no node, so it does not matter which of those replace each other. */
    uint8_t key[sizeof(void *) + sizeof(TOPIC_LOAD "/") + MAX_NODE_NAME_BYTES];
    const void *marker = frames_peer(frames);
    struct bytes topic = frames_get(frames, 0);
    size_t length = sizeof(marker) + topic.size;
    length = length < sizeof(key) ? length : sizeof(key);
    memcpy(mempcpy(key, (const void *)&marker, sizeof(marker)), topic.data,
           length - sizeof(marker));

    struct slot *slot;
    HASH_FIND(hh, inbox->slots, key, length, slot);
    if (!slot)
        return add_slot(inbox, frames, marker, (struct bytes){key, length}, arrived_after, now);
    size_t bytes = inbox->bytes - zmq_msg_size(&slot->load) + zmq_msg_size(&frames->parts[1]);
    if (bytes <= MAX_BYTES) {
        zmq_msg_move(&slot->load, &frames->parts[1]);
        slot->arrived_after = arrived_after;
        inbox->bytes = bytes;
    }
    return false;
}

bool inbox_take(struct inbox *inbox, struct frames *out, mono_ns *arrived_after)
{
    struct slot *slot = inbox->slots;
    if (!slot)
        return false;
    assert(!slot->hh.prev);
    inbox->bytes -= size_of(&slot->topic, &slot->load);
    HASH_DEL(inbox->slots, slot);
    if (--slot->sender->waiting == 0 && inbox->senders) {
        HASH_DEL(inbox->senders, slot->sender);
        free(slot->sender);
    }
    if (inbox->bytes < SHARED_BYTES / 2)
        inbox->full_since = 0;

    out->count = 2;
    out->dropped_bytes = 0;
    zmq_msg_init(&out->parts[0]);
    zmq_msg_init(&out->parts[1]);
    zmq_msg_move(&out->parts[0], &slot->topic);
    zmq_msg_move(&out->parts[1], &slot->load);
    *arrived_after = slot->arrived_after;
    free(slot);
    return true;
}

mono_ns inbox_waiting_since(const struct inbox *inbox)
{
    if (inbox->full_since)
        return inbox->full_since;
    return inbox->slots ? inbox->slots->added_at : INT64_MAX;
}
